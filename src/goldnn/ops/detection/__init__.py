"""Object detection: box decoding, non-maximum suppression, region pooling, and searches among elements."""
