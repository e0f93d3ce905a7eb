def diffuse(src):
    dst = src.copy()
    neighbours = src[1:-1, :-2] + src[1:-1, 2:] + src[:-2, 1:-1] + src[2:, 1:-1]
    dst[1:-1, 1:-1] = 0.5 * src[1:-1, 1:-1] + 0.125 * neighbours
    return dst
