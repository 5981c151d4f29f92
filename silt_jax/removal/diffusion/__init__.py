"""Noise schedules and samplers for denoising diffusion models. They work with any denoiser."""
