import numpy as np


def normal_cdf(d):
    """The kernel's own approximation, so that the error measured is that of the arithmetic alone."""
    k = 1 / (1 + 0.2316419 * np.abs(d))
    series = np.polyval([1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153, 0], k)
    tail = 0.3989422804 * np.exp(-0.5 * d * d) * series
    return np.where(d > 0, 1 - tail, tail)


def prices(rate, volatility, spot, strike, years):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    n1, n2 = normal_cdf(d1), normal_cdf(d1 - spread)
    discounted = strike * np.exp(-rate * years)
    return {"call": spot * n1 - discounted * n2, "put": discounted * (1 - n2) - spot * (1 - n1)}
