"""The OpInfo entries that Pumice aims to run. It may refuse the others, and may never get them wrong."""

import fnmatch

_LEFT_OUT = {
    "random": "rand* bernoulli cauchy exponential geometric log_normal multinomial normal uniform"
    " nn.functional.rrelu nn.functional.*dropout* nn.functional.fractional_max_pool?d",
    "uninitialised": "empty* new_empty*",
    "matrix factorisation": "linalg.* cholesky* lu lu_solve lu_unpack qr geqrf ormqr svd svd_lowrank pca_lowrank"
    " pinverse logdet matrix_exp triangular_solve",
    "complex": "fft.* stft istft complex polar view_as_complex cdouble cfloat chalf",
    "sparse": "sparse.* to_sparse",
    "special function": "special.* signal.* i0 lgamma mvlgamma digamma polygamma igamma igammac",
    "CUDA source": "jiterator*",
}


def reason_left_out(name: str) -> str | None:
    """None for an entry that is in scope."""
    for reason, patterns in _LEFT_OUT.items():
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split()):
            return reason
    return None
