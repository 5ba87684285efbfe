"""Train a classifier on scikit-learn's handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import numbagrad as ng

EPOCHS, BATCH, HIDDEN, RATE = 40, 32, 128, 0.2


def scores(parameters, images):
    w1, b1, w2, b2 = parameters
    return ng.nn.relu(images @ w1 + b1) @ w2 + b2


def loss(parameters, images, labels):
    return -ng.nn.log_softmax(scores(parameters, images))[ng.arange(len(labels)), labels].mean()


@ng.jit
def step(parameters, images, labels, rate):
    value, gradients = ng.value_and_grad(loss)(parameters, images, labels)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter -= rate * gradient
    return value


def main():
    digits = load_digits()
    parts = train_test_split(digits.data.astype("float32") / 16, digits.target, test_size=0.25, random_state=0)
    train_images, test_images, train_labels, test_labels = map(ng.asarray, parts)

    random = np.random.default_rng(0)
    parameters = []
    for inputs, outputs in ((64, HIDDEN), (HIDDEN, 10)):
        parameters += [ng.array(random.normal(0, inputs**-0.5, (inputs, outputs)), "float32"), ng.zeros(outputs)]

    progress = trange(EPOCHS, unit="epoch")
    for epoch in progress:
        batches = np.array_split(random.permutation(len(train_labels)), len(train_labels) // BATCH)
        rate = RATE * (1 - epoch / EPOCHS)
        losses = [step(parameters, train_images[rows], train_labels[rows], rate).item() for rows in batches]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}")

    accuracy = (scores(parameters, test_images).argmax(axis=1) == test_labels).mean().item()
    print(f"accuracy on {len(test_labels)} held-out images: {accuracy:.1%}")
    if accuracy < 0.95:
        raise SystemExit("that is below the 95% that this model should reach")


if __name__ == "__main__":
    main()
