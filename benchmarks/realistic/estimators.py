"""Deterministic scikit-learn tuning problems, on data small enough to fit in milliseconds.

Each function returns validation scores. The last is the objective, and a pruner sees the others.
"""

from functools import cache

import numpy as np
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, LogisticRegression, SGDRegressor
from sklearn.metrics import accuracy_score, log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

from benchmarks.realistic.space import define_choice, define_range

DATASETS = {
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "friedman1": lambda: datasets.make_friedman1(400, 7, noise=1, random_state=0),
    "friedman2": lambda: datasets.make_friedman2(400, noise=30, random_state=0),
    "friedman3": lambda: datasets.make_friedman3(400, noise=0.05, random_state=0),
    "clusters": lambda: datasets.make_classification(
        500, 20, n_informative=6, n_classes=3, random_state=0
    ),
}
SCALERS = {"none": lambda: "passthrough", "standard": StandardScaler, "minmax": MinMaxScaler}


@cache
def load_dataset(name: str, standardize: bool = True) -> list[np.ndarray]:
    """Return x_train, x_test, y_train and y_test, with at most 250 rows each."""
    x, y = DATASETS[name]()
    x = StandardScaler().fit_transform(x) if standardize else x
    row_count = min(250, len(y) // 2)
    return train_test_split(x, y, train_size=row_count, test_size=row_count, random_state=0)


def score_estimator(estimator, dataset: str, metric, standardize: bool = True) -> list[float]:
    x_train, x_test, y_train, y_test = load_dataset(dataset, standardize)
    estimator.fit(x_train, y_train)
    predict = estimator.predict_proba if metric is log_loss else estimator.predict
    return [metric(y_test, predict(x_test))]


def score_svc(**params):
    return score_estimator(SVC(**params), "digits", accuracy_score)


def score_tree(**params):
    tree = DecisionTreeRegressor(random_state=0, **params)
    return score_estimator(tree, "diabetes", root_mean_squared_error)


def score_sgd(**params):
    sgd = SGDRegressor(learning_rate="constant", max_iter=20, tol=None, random_state=0, **params)
    return score_estimator(sgd, "friedman1", root_mean_squared_error)


def score_mlp(width, **params):
    x_train, x_test, y_train, y_test = load_dataset("wine")
    mlp = MLPClassifier((width,), max_iter=6, warm_start=True, random_state=0, **params)
    return [log_loss(y_test, mlp.fit(x_train, y_train).predict_proba(x_test)) for _ in range(4)]


def score_neighbors(scaler, n_components, **params):
    steps = SCALERS[scaler](), PCA(n_components, random_state=0), KNeighborsClassifier(**params)
    return score_estimator(make_pipeline(*steps), "cancer", accuracy_score, standardize=False)


def score_svr(**params):
    return score_estimator(SVR(max_iter=2000, **params), "friedman3", root_mean_squared_error)


def score_boosting(**params):
    x_train, x_test, y_train, y_test = load_dataset("friedman2")
    boosting = GradientBoostingRegressor(n_estimators=20, random_state=0, **params)
    stages = list(boosting.fit(x_train, y_train).staged_predict(x_test))
    return [root_mean_squared_error(y_test, predicted) for predicted in stages[4::5]]


def score_forest(**params):
    forest = RandomForestClassifier(random_state=0, **params)
    return score_estimator(forest, "clusters", accuracy_score)


def score_kernel_ridge(**params):
    return score_estimator(KernelRidge(**params), "friedman2", root_mean_squared_error)


def score_logistic(scaler, n_components, **params):
    logistic = LogisticRegression(max_iter=30, **params)
    pipeline = make_pipeline(SCALERS[scaler](), PCA(n_components, random_state=0), logistic)
    return score_estimator(pipeline, "clusters", log_loss, standardize=False)


def score_elastic_net(degree, **params):
    pipeline = make_pipeline(PolynomialFeatures(degree), ElasticNet(max_iter=200, **params))
    return score_estimator(pipeline, "friedman3", root_mean_squared_error)


# Name: the scoring function, whether to minimize it, and the parameters.
ESTIMATORS = {
    "svc": (score_svc, False, [
        define_range("C", 1e-3, 1e4, log=True),
        define_range("gamma", 1e-6, 10, log=True),
    ]),
    "tree": (score_tree, True, [
        define_range("max_depth", 1, 12, discrete=True),
        define_range("min_samples_leaf", 1, 64, log=True, discrete=True),
        define_range("ccp_alpha", 0.1, 3000, log=True),
        define_range("max_features", 0.1, 1),
    ]),
    "neighbors": (score_neighbors, False, [
        define_choice("scaler", *SCALERS),
        define_range("n_components", 1, 20, discrete=True),
        define_range("n_neighbors", 1, 150, log=True, discrete=True),
    ]),
    "sgd": (score_sgd, True, [
        define_range("eta0", 1e-5, 0.4, log=True),
        define_range("alpha", 1e-6, 1, log=True),
        define_choice("penalty", "l1", "l2", "elasticnet"),
        define_range("l1_ratio", 0, 1, condition=("penalty", "elasticnet")),
    ]),
    "mlp": (score_mlp, True, [
        define_range("width", 2, 64, log=True, discrete=True),
        define_range("learning_rate_init", 1e-4, 3, log=True),
        define_range("alpha", 1e-5, 10, log=True),
        define_choice("activation", "relu", "tanh", "logistic"),
    ]),
    "forest": (score_forest, False, [
        define_range("n_estimators", 1, 16, discrete=True),
        define_range("max_depth", 1, 12, discrete=True),
        define_range("max_features", 0.05, 0.8),
        define_range("min_samples_split", 2, 100, log=True, discrete=True),
    ]),
    "kernel_ridge": (score_kernel_ridge, True, [
        define_choice("kernel", "rbf", "laplacian", "polynomial"),
        define_range("alpha", 1e-6, 100, log=True),
        define_range("gamma", 1e-4, 30, log=True),
    ]),
    "logistic": (score_logistic, True, [
        define_choice("scaler", *SCALERS),
        define_range("n_components", 1, 18, discrete=True),
        define_range("C", 1e-5, 1e3, log=True),
    ]),
    "elastic_net": (score_elastic_net, True, [
        define_range("degree", 1, 5, discrete=True),
        define_range("alpha", 1e-5, 10, log=True),
        define_range("l1_ratio", 0.01, 1),
    ]),
    "svr": (score_svr, True, [
        define_choice("kernel", "rbf", "poly", "sigmoid"),
        define_range("degree", 2, 4, discrete=True, condition=("kernel", "poly")),
        define_range("C", 1e-3, 100, log=True),
        define_range("gamma", 1e-4, 1, log=True),
        define_range("epsilon", 1e-3, 1, log=True),
    ]),
    "boosting": (score_boosting, True, [
        define_range("learning_rate", 1e-2, 2, log=True),
        define_range("max_depth", 1, 6, discrete=True),
        define_range("subsample", 0.2, 1),
        define_range("min_samples_leaf", 1, 40, log=True, discrete=True),
    ]),
}  # fmt: skip
