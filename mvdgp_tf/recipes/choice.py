"""Which recipe a user's options ask for."""

from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Recipe
from mvdgp_tf.recipes.default import DefaultRecipe
from mvdgp_tf.recipes.options import FitOptions
from mvdgp_tf.recipes.paper import PaperRecipe

# The default model has a shape of its own, and is solved in closed form.
_PAPERS_OPTIONS = ("view_layers", "shared_layers", "covariance", "mean_function", "kernel")


def choose_recipe(problem: Problem, options: FitOptions) -> Recipe:
    """Choose the recipe.

    :param problem: what is to be learned.
    :param options: the user's.
    :return: the paper's recipe if anything asks for its model, and otherwise the default one.
    """
    reasons = _reasons_for_the_papers_model(problem, options)
    if options.pretrain == "pooled" and reasons:
        raise ValueError(f"pretrain='pooled' can't be combined with {reasons[0]}.")
    if reasons or options.pretrain not in (True, "pooled"):
        if options.dnn_epochs == 0:
            raise ValueError(
                "dnn_epochs must be at least 1 for the paper's model. pretrain=False does without its DNN."
            )
        return PaperRecipe(options)
    return DefaultRecipe(options)


def _reasons_for_the_papers_model(problem: Problem, options: FitOptions) -> list[str]:
    reasons = list(options.given(*_PAPERS_OPTIONS))
    if options.natural_gradient:
        reasons.append("natural_gradient")
    if not isinstance(problem.likelihood, str) or not problem.head_class.suits_pooled_model:
        reasons.append("likelihood")
    if options.inference != "variational":
        reasons.append("inference")
    return reasons
