"""Hashes, random draws and Fourier transforms."""
