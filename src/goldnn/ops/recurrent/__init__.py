"""Layers that carry state along a sequence. Each is a composition of simpler operators."""
