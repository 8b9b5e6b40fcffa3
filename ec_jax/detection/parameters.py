"""The tuned values of `find_label_errors`."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class DetectionParameters:
    """Covered by `python -m benchmarks audit`. `docs/audit_method.md` has its results, and lists the exceptions."""

    # Preprocessing.
    num_folds: int = 5
    max_width: int = 512  # Wider features are reduced to this many principal components.
    min_skewness: float = 1.5  # A table column that is more skewed is log-transformed.
    log_scale: int = 25  # That transform is linear below the column's 90th percentile divided by this.
    min_relative_std: float = 1 / 6  # The floor per largest deviation, so that sparse columns do not dominate.
    outlier_clip: int = 30  # In standard deviations. Outliers that the fitting sample missed would dominate.
    max_copy_distance: float = 0.3  # As a fraction of the typical distance within a class.
    false_copy_rate: float = 0.01  # The fraction of independent rows that may be grouped as copies.
    small_group_size: int = 8  # Groups of up to this many equal rows always count as copies.
    max_group_fraction: float = 0.2  # A larger group with more than this fraction of its class does not.

    # Model selection.
    min_rows: int = 50  # With fewer labelled rows, only the discriminant is fitted.
    min_rows_per_class: int = 4  # The same, for each class.
    table_width: int = 16  # Features with at most this many non-binary columns are a table.
    embedding_width: int = 128  # Features with more are an embedding.
    trial_rows: int = 400  # The rows on which a model is compared with the discriminant.
    trial_margin: float = 0.02  # The accuracy by which the winner must lead, beyond two standard errors.
    max_tree_classes: int = 32
    max_tree_columns: int = 64  # The number of columns that trees get, if columns must be selected.
    min_tree_weight: float = 0.2  # Trees with a lower blend weight on wide features are dropped.
    max_rows_without_trial: int = 20_000  # A table with at most this many rows always gets nearest neighbours.
    max_neighbour_rows: int = 200_000  # Up to this many rows, nearest neighbours are used if they win a trial.
    probability_rows_per_class: int = 50  # With this many, a discriminant is fitted to the logarithm of `pred_probs`.
    max_probability_classes: int = 256  # With more classes, it is not.
    min_z_score: float = 3.5  # A model must beat random guessing by this much. It is high because folds are correlated.

    # Models.
    min_mean_shrinkage: float = 0.3  # The smallest pseudo-count that shrinks the discriminant's class means.
    ridge_per_column: int = 3  # The discriminant's ridge penalty, in units of the mean variance.
    ridge_per_row: float = 1e-3  # Its second term.
    num_neighbours: int = 24
    tree_rounds: int = 32
    tree_learning_rate: float = 0.25
    tree_leaves: int = 12
    rows_per_min_leaf_row: int = 40  # The minimum leaf size is the row count divided by this.
    max_tree_logit: int = 12
    top_candidates: int = 7  # The classes with the highest logits that are kept for each example.
    sampled_candidates: int = 6  # The classes that represent the rest.

    # Refitting. Each round is the fraction of predictions that are assumed correct, and the most rows to fit.
    linear_rounds: tuple[tuple[float, int], ...] = ((0.75, 4000), (0.75, 4000))
    tree_refit_rounds: tuple[tuple[float, int], ...] = ((0.4, 5000),)  # Trees would learn their own predictions.
    final_round: tuple[float, int] = (0.5, 10_000)
    fit_rows_per_class: int = 20  # Raises a round's row limit if there are many classes.
    min_target_probability: float = 0.02  # Smaller posteriors are omitted from the soft labels.

    # Noise model.
    initial_inverse_temperature: int = 6  # In units of the typical margin.
    initial_log_odds: float = -2.0  # Of a wrong label.
    model_weight_variance: int = 100  # Of the Gaussian prior on each model's weight.
    class_rate_scale: float = 0.3  # Of the heavy-tailed prior on each class's deviation from the base log-odds.
    confusion_prior_strengths: tuple[float, ...] = (0.5, 4, 32, 256, 1e9)  # Pseudo-counts, chosen by likelihood.
    confusion_anchor_fraction: float = 0.5  # The fraction of each predicted class that is counted for the confusions.
    rate_anchor_fraction: float = 0.25  # The same for the noise rate.
    anchor_penalty: int = 10  # The log-likelihood that it costs to reject every anchor.
    anchor_penalty_per_separation: int = 100  # Added for each unit of the squared separation.
    min_margin_dispersion: float = 0.01  # Added to the margins' relative variance, which bounds the separation.
    min_margin_variance: float = 0.1  # Relative to their squared mean. It bounds the calibrated inverse temperature.
    clustered_separation: float = 1 / 3  # The separation of clear clusters. Below half of it, there are none.
    max_similarity: float = 1 / 3  # Wrong labels must decay this much more slowly than a model's errors to be distinct.
    min_similarity: float = 1 / 24  # A lower fitted value counts as class-conditional noise.
    max_similarity_loss: float = 0.75  # So does a fit that is worse by this log-likelihood per wrong label.

    # Noise rate and flags.
    range_log_likelihood: float = 3.0  # A rate is in the range if it costs less log-likelihood than this.
    misspecification: float = 0.2  # The fraction of a model's errors that may be mistaken for noise, or the reverse.
    min_noise_rate: float = 0.005  # Even curated data have about this rate, which a model's errors can hide.
    weak_agreement: float = 0.6  # Without clusters, a lower anchor agreement may be due to a weak model alone.
    min_agreement: float = 1 / 3  # Without clusters, a lower anchor agreement makes the result uninformative.
    min_score: float = 0.2  # No label with a lower score is flagged.
    max_flagged_if_clean: float = 0.04  # The largest fraction to flag if class overlap could explain the labels.


PARAMS = DetectionParameters()
