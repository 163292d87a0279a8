import torch

# Small tensors gain nothing from threads, and lose a lot to them on a busy machine.
torch.set_num_threads(1)
