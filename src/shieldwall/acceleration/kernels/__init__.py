"""Numba kernels that do less arithmetic than torch's for the same result. Images are N x H x W x C here."""
