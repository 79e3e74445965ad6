"""`mvdgp embed`."""

from argparse import Namespace
from typing import TYPE_CHECKING

import pandas as pd

from mvdgp_tf.cli import files, latent, latent_samples
from mvdgp_tf.cli.console import say
from mvdgp_tf.data.tables import write_table
from mvdgp_tf.data.tables.files import split_address
from mvdgp_tf.data.targets import as_groups

if TYPE_CHECKING:  # this imports TensorFlow, which must first be started quietly
    from mvdgp_tf.estimators.gplvm import DeepGPLVM

_PREFIX = "dimension_"


def run(arguments: Namespace) -> None:
    """Write each row's latent dimensions, and what else was asked about them.

    :param arguments: the parsed command line.
    """
    _check_outputs(arguments)
    metadata = latent_samples.read_metadata(arguments)
    has_groups = metadata is not None and arguments.groups in metadata[0]
    job = latent.read(arguments, None if has_groups else arguments.groups)
    tables = job.tables
    samples = None if metadata is None else latent_samples.in_order_of(tables, *metadata)
    if samples is not None and has_groups:
        job = job._replace(groups=as_groups(samples.pop(arguments.groups)))
    lvm = latent.fitted(arguments, job)

    mean, std = lvm.transform(tables.views, return_std=True)
    for path, values in ((arguments.out, mean), (arguments.std, std)):
        if path:
            files.write_rows(pd.DataFrame(values).add_prefix(_PREFIX), tables.ids, arguments.id, path)
    say(f"Wrote the latent dimensions, a table of {len(mean):,} by {mean.shape[1]}, to {arguments.out}.")

    if arguments.loadings:
        loadings = pd.concat(lvm.loadings_, names=["view"]).add_prefix(_PREFIX).rename(index=str)
        write_table(loadings.reset_index(), arguments.loadings)
        say(f"Wrote the loadings to {arguments.loadings}.")
    tests = None
    if samples is not None:
        from mvdgp_tf.analysis.latent.associations import associations

        used = pd.DataFrame(mean).loc[:, lvm.dimension_kinds_ != "unused"]
        tests = associations(used, samples, as_groups(job.groups))
        if arguments.associations:
            write_table(tests, arguments.associations)
            say(f"Wrote {len(tests):,} tests against the samples' columns to {arguments.associations}.")
    if arguments.annotated:
        latent_samples.write_annotated(arguments, lvm, pd.DataFrame(mean, tables.ids))
        say(f"Wrote a copy of the data with the results to {arguments.annotated}.")
    if arguments.export:
        lvm.export(arguments.export, "transform")
        say(f"Exported the function from rows to dimensions to {arguments.export}.")

    stability = lvm.stability(tables.views, arguments.stability, groups=job.groups) if arguments.stability else None
    if arguments.variance:
        write_table(_variance_table(lvm, stability), arguments.variance)
        say(f"Wrote the variance explained to {arguments.variance}.")
    about_samples = {"samples": samples, "associations": tests, "colour_by": arguments.colour_by}
    latent.write_report(arguments, lvm, latents=mean, stability=stability, **about_samples)


def _check_outputs(arguments: Namespace) -> None:
    tables = [arguments.loadings, arguments.variance, arguments.associations]
    latent.check_outputs(arguments, *tables)
    if arguments.stability and not (arguments.variance or arguments.report):
        raise ValueError("--stability adds to --variance and --report. Name a file for one of them.")
    if arguments.colour_by and not arguments.report:
        raise ValueError("--colour-by colours the plots of --report. Name a file for that.")
    if arguments.annotated:
        files.check_output(arguments, latent_samples.CONTAINERS, arguments.annotated)
        latent_samples.annotated_source(arguments)
    if arguments.export:
        files.check_writable(arguments.export.resolve().parent, arguments.export)
    if arguments.metadata:
        source = split_address(arguments.metadata)[0]
        if not source.exists():
            raise FileNotFoundError(f"{source} does not exist.")
        for path in (arguments.out, arguments.std, arguments.annotated, *tables):
            if path and path.exists() and path.samefile(source):
                raise ValueError(f"Cannot write {path}: it is one of the input files.")


def _variance_table(lvm: "DeepGPLVM", stability: pd.DataFrame | None) -> pd.DataFrame:
    """A row for each dimension. The views' columns get a prefix, so that none can clash with another column."""
    parts = [lvm.dimension_kinds_, lvm.variance_explained_.T.add_prefix("explained_")]
    if stability is not None:
        parts.append(stability.add_prefix("stability_"))
    return pd.concat(parts, axis=1).rename_axis("dimension").reset_index()
