"""The tuned values of the robust head."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class RobustParameters:
    """Covered by `python -m benchmarks fit`, whose results are in `docs/fit.md`."""

    suggestion_accuracy: float = 0.5  # An unlabelled row's suggestion counts as correct this often, or else as random.
    transition_pseudo_count: float = 0.5  # Spread over each row of the transition matrix, so no confusion is ruled out.
    num_folds: int = 5
    min_held_out_rows: int = 1200
    weight_penalty: int = 2  # Pulls the members' weights towards equality, which matters with few held-out rows.
    min_relative_weight: float = 0.03  # A member with less than this fraction of the largest weight is dropped.
    prior_variances: tuple[float, ...] = (2, 8, 32, 128, 512, 2048, 8192)  # Tried in order for the logistic weights.
    min_loss_decrease: float = 1  # The held-out log-likelihood that the next variance must gain.
    bias_penalty: float = 0.01  # The precision of the prior on the logistic biases.
    logistic_inverse_temperature: float = 1.3  # See `compute_forward_loss`.
    initial_steps: int = 15  # Of L-BFGS, on the corrected labels.
    max_steps: int = 60  # Of L-BFGS, on the forward loss.
    ridge_penalty: float = 0.3
    ridge_rounds: int = 2  # The EM iterations that correct the ridge targets.
    ridge_inverse_temperature: int = 10  # Converts ridge predictions, which lie in [0, 1], to logits.
    max_landmarks: int = 1500  # Of the Nyström approximation.
    max_tree_width: int = 64  # On wider features trees are slow and weak, so they are used only if the audit used them.
    tree_rounds: int = 100
    tree_learning_rate: float = 0.1
    tree_leaves: int = 31
    tree_penalty: float = 0.3  # L2, on the leaf values.
    tree_feature_fraction: float = 0.4  # Sampled at each node.
    rows_per_min_leaf_row: int = 100  # The minimum leaf size is the row count divided by this.
    rate_error_factor: float = 1.3  # With human errors, an audit's noise rate can be off by this factor.
    collision_divisor: int = 3  # Scales down the estimated probability that a wrong prediction equals a wrong label.


PARAMS = RobustParameters()
