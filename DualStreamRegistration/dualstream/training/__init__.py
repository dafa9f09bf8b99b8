"""Training of the networks. Needs only torch, numpy, safetensors and tqdm."""
