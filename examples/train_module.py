"""A small convolutional network on scikit-learn's digits, by `adam` with no learning rate.

python examples/train_module.py
"""

import copy
import sys

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from minimize_ext import adam

torch.manual_seed(0)
pixels, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels / 16).float().view(-1, 1, 8, 8), torch.tensor(labels)
held_out, training = torch.randperm(len(labels)).tensor_split([400])
loader = DataLoader(TensorDataset(images[training], labels[training]), batch_size=32, shuffle=True)

model = nn.Sequential(
    nn.Conv2d(1, 16, 3),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Flatten(),
    nn.Dropout(0.2),
    nn.Linear(144, 10),
)


def loss(model, images, labels):
    return nn.functional.cross_entropy(model(images), labels)


scores, states = [], []


def validate(intermediate_result):
    """After each epoch, score the held-out digits. Stop after three epochs with no gain."""
    if intermediate_result.epochs == len(scores):  # it is called after every batch
        return
    with torch.no_grad():
        guesses = model.eval()(images[held_out]).argmax(dim=1)
    model.train()
    scores.append((guesses == labels[held_out]).float().mean().item())
    states.append(copy.deepcopy(model.state_dict()))
    rate = intermediate_result.learning_rate
    print(f"epoch {len(scores):2}  learning rate {rate:.4f}  accuracy {scores[-1]:.1%}")
    if max(scores) not in scores[-3:]:
        raise StopIteration


adam(loss, model, data=loader, epochs=15, callback=validate)
model.load_state_dict(states[scores.index(max(scores))])
sys.exit(0 if max(scores) > 0.95 else "The network has not learnt the digits.")
