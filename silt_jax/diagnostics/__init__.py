"""`silt check-device`: small instances of every program, compared with float32 on the CPU."""
