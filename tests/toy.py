"""A linear model and a hand-made autoencoder, so that what a feature does is known exactly."""

import json

import numpy as np
import torch
from planted import GENES, N_GENES
from safetensors.torch import save_file

import scsteer as ss

ALPHA, BETA, PAIR, TYPE, DEAD = range(5)
WIDTH = 5


class ToyModel(ss.models.Backbone):
    """Hidden unit i is the mean log count of programme i's genes. The output is `response(hidden) @ head + 2`."""

    name = "toy"
    genes = GENES.tolist()
    width = WIDTH

    def __init__(self, alpha_gain=1.0, response=lambda hidden: hidden):
        super().__init__()
        members = torch.zeros(WIDTH, N_GENES)
        for unit, columns in enumerate([np.s_[0:20], np.s_[20:40], np.s_[40:80], np.s_[80:100]]):
            members[unit, columns] = 1
        head = members * torch.linspace(0.2, 0.4, N_GENES)
        head[ALPHA] *= alpha_gain
        self.register_buffer("pool", members / members.sum(1, keepdim=True).clamp_min(1))
        self.register_buffer("head", head)
        self.response = response

    def encode(self, batch):
        return ss.models.State.of_cells(batch.counts.log1p() @ self.pool.T)

    def decode(self, state):
        return self.response(state.hidden[:, 0]) @ self.head + 2


def toy_fit(adata, folder, model, **options):
    """Give `adata` one feature for each hidden unit, which fires where the unit is above 1.3."""
    weights = {
        "encoder.weight": torch.eye(WIDTH),
        "encoder.bias": torch.zeros(WIDTH),
        "W_dec": torch.eye(WIDTH),
        "b_dec": torch.tensor([1.3, 1.3, 1.3, 1.3, 0.0]),
    }
    save_file(weights, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(json.dumps({"d_in": WIDTH, "k": 4, "num_latents": WIDTH, "activation": "topk"}))
    ss.tl.load_features(adata, folder, model=model, block=0, **options)
    return adata
