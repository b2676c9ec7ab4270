"""The best published defaults for calibration, and models to try them on.

The methods are those of probmetrics 1.3, which needs PyTorch, written again on SciPy: Berta,
Holzmüller, Jordan and Bach, "Structured matrix scaling for multi-class calibration". On the
outputs of four published models, a test checks them against the figures of probmetrics itself.
"""

import warnings

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

MODELS = {
    "weighted boosting": lambda: HistGradientBoostingClassifier(
        class_weight="balanced", max_iter=40, learning_rate=0.25, max_leaf_nodes=12, random_state=0
    ),
    "naive Bayes": GaussianNB,
    "forest": lambda: RandomForestClassifier(50, random_state=0),
    "SVM": SVC,
    "logistic": LogisticRegression,
    "network": lambda: MLPClassifier((32,), learning_rate_init=0.01, max_iter=60, random_state=0),
    "neighbours": lambda: KNeighborsClassifier(10),
}


def trained_scores(name, x, y, new_x):
    """A model's scores for new rows, with a column for each class, and whether they are logits."""
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(StandardScaler(), MODELS[name]()).fit(x, y)
    if name != "SVM":
        return model.predict_proba(new_x), False
    margins = model.decision_function(new_x)
    return (margins if margins.ndim == 2 else np.c_[np.zeros(len(margins)), margins]), True


def _logs(p):
    tiny = np.finfo(np.float32).tiny
    return np.log(np.maximum(p.astype(np.float32), tiny)).astype(float)


def quadratic_scaling(p, y):
    def features(p):
        second = p[:, 1].astype(np.float32)
        odds = _logs(second) - _logs(1 - second)
        return np.c_[np.ones(len(p)), odds, odds**2]

    with warnings.catch_warnings(action="ignore"):
        model = LogisticRegression(alpha=0, fit_intercept=False).fit(features(p), y)
    return lambda new: model.predict_proba(features(new))


def structured_matrix_scaling(p, y):
    n, k = p.shape
    rows, logs = np.arange(n), _logs(p)
    cooled = minimize_scalar(
        lambda u: -log_softmax(np.exp(u) * logs, axis=1)[rows, y].mean(),
        bounds=(-16, 16),
        method="bounded",
    )

    def features(p):
        mixed = (n * softmax(np.exp(cooled.x) * _logs(p), axis=1) + 1 / k) / (n + 1)
        return np.c_[_logs(mixed), np.ones(len(p))]

    x, start = features(p), np.eye(k + 1, k)
    ridge = np.where(start + (np.arange(k + 1) == k)[:, None] > 0, k / n, k * (k - 1) / n)

    def loss(flat):
        change = flat.reshape(k + 1, k)
        logs = log_softmax(x @ (start + change), axis=1)
        errors = np.exp(logs)
        errors[rows, y] -= 1
        value = -logs[rows, y].mean() + (ridge * change**2).sum()
        return value, (x.T @ errors / n + 2 * ridge * change).ravel()

    change = minimize(loss, np.zeros(start.size), jac=True, method="L-BFGS-B").x
    return lambda new: softmax(features(new) @ (start + change.reshape(k + 1, k)), axis=1)


def published_default(scores, y, logits):
    """Fit the peer, and give a function from new scores to probabilities."""

    def read(scores):
        return softmax(scores, axis=1) if logits else scores

    method = quadratic_scaling if scores.shape[1] == 2 else structured_matrix_scaling
    fitted = method(read(scores), y)
    return lambda new: fitted(read(new))


def held_out(fit, scores, y, logits):
    """Fit on the even rows and apply to the odd ones, then the reverse."""
    result = np.empty(scores.shape)
    for half in 0, 1:
        result[1 - half :: 2] = fit(scores[half::2], y[half::2], logits)(scores[1 - half :: 2])
    return result


def figures(p, y):
    """The log loss, and the mean cost under each of three tables."""
    mistakes = 1 - np.eye(p.shape[1])
    tables = {
        "zero_one": mistakes,
        "abstain": np.c_[mistakes, np.full(len(mistakes), 0.1)],
        "last_x10": np.r_[mistakes[:-1], 10 * mistakes[-1:]],
    }
    costs = {name: table[y, (p @ table).argmin(axis=1)].mean() for name, table in tables.items()}
    return {"log_loss": -np.log(np.maximum(p[np.arange(len(y)), y], 1e-15)).mean(), **costs}
