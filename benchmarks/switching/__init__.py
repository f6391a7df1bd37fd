import torch

CPU = torch.device("cpu")
