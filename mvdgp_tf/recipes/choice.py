"""Which recipe a user's options ask for."""

from mvdgp_tf.data.sources import Rows
from mvdgp_tf.learners.task import sample_size
from mvdgp_tf.problem import Problem
from mvdgp_tf.recipes.base import Recipe
from mvdgp_tf.recipes.contest import Contest
from mvdgp_tf.recipes.default import DefaultRecipe
from mvdgp_tf.recipes.options import FitOptions
from mvdgp_tf.recipes.paper import PaperRecipe

# The pooled model has a shape of its own, and is solved in closed form.
_PAPERS_OPTIONS = ("view_layers", "shared_layers", "covariance", "mean_function", "kernel")


def choose_recipe(problem: Problem, options: FitOptions) -> Recipe:
    """Choose the recipe.

    :param problem: what is to be learned.
    :param options: the user's.
    :return: the paper's recipe if anything asks for its model; the default one alone if `pretrain` is "pooled"; and
        otherwise the default one, unless the paper's clearly beats it.
    """
    reasons = _reasons_for_the_papers_model(problem, options)
    if options.pretrain == "pooled":
        if reasons:
            raise ValueError(f"pretrain='pooled' can't be combined with {reasons[0]}.")
        return DefaultRecipe(options)
    if reasons or isinstance(options.pretrain, str) or not options.pretrain:
        return PaperRecipe(options)
    return Contest(options)


def _reasons_for_the_papers_model(problem: Problem, options: FitOptions) -> list[str]:
    reasons = list(options.given(*_PAPERS_OPTIONS))
    if options.natural_gradient:
        reasons.append("natural_gradient")
    if not isinstance(problem.likelihood, str) or not problem.head_class.suits_pooled_model:
        reasons.append("likelihood")
    if options.inference != "variational":
        reasons.append("inference")
    if not isinstance(problem.source, Rows) and problem.num_rows > sample_size(problem.source):
        reasons.append("a stream of this length")
    return reasons
