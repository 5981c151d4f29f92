"""Removal by estimating a log gain, which multiplies the image. Inference uses no noise."""
