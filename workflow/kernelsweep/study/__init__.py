"""From YAML to variants: config models, expressions, the matrix and variant ids."""
