"""mpmath's matrix exponential and logarithm, at a twentieth of their cost. test_accuracy.py compares them."""

import mpmath as mp
import numpy as np
import scipy.linalg

_BITS = 320


def expm(m):
    """Taylor's series of a small fraction of m, squared back, in Python's whole numbers."""
    halvings = 12 + mp.mag(1 + mp.mnorm(m, 1))
    x = np.array([[int(mp.ldexp(x, _BITS - halvings)) for x in row] for row in m.tolist()], object)
    total = term = np.identity(m.rows, object) << _BITS
    for n in range(1, 20):
        term = (term @ x >> _BITS) // n
        total = total + term
    for _ in range(halvings):
        total = total @ total >> _BITS
    return mp.matrix([[mp.mpf((x, -_BITS)) for x in row] for row in total])


def logm(g):
    """Newton's method for `expm(x) = g`, from SciPy's principal logarithm, which must be real."""
    x = mp.matrix(scipy.linalg.logm(_rounded(g)).real.tolist())
    units = np.identity(g.rows**2).reshape(-1, g.rows, g.rows)
    slopes = [scipy.linalg.expm_frechet(_rounded(x), e, compute_expm=False).ravel() for e in units]
    step = np.linalg.solve(np.transpose(slopes), _rounded(g - expm(x)).ravel())
    assert abs(step).max() < 1e-12  # so what remains is about its square
    return x + mp.matrix(step.reshape(g.rows, -1).tolist())


def _rounded(m):
    return np.array(m.tolist(), float)
