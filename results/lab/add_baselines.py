"""Store methods' predictions in paintings.npz, in place of any that it has under the same names.

    python results/lab/add_baselines.py default paper "Color histogram"   # minutes
    python results/lab/add_baselines.py --with-model D-TRAK DAS TRAK      # hours on one core; it can be resumed

Run it from the repository root, with FRED_DATA set. The file holds no generator, so --with-model trains it again from
the same configuration and seed. That gives the same model but for rounding, which is checked on its generated images.
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from dataclasses import replace
from pathlib import Path

import numpy as np

from fred_nb import art_graph
from fred_nb.evaluation.benchmark import load_benchmark
from fred_nb.evaluation.comparison import find_reference_images
from fred_nb.evaluation.evaluate import load_run_scores, material
from fred_nb.evaluation.registry import evaluate_methods, resolve_methods

BENCHMARK_PATH = Path(__file__).with_name("paintings.npz")
STYLES = ("Cubism", "Naïve Art (Primitivism)", "Rococo")


def score_with_model(method_names, benchmark, inputs, image_directory):
    "Return the scores of `method_names`, after training the benchmark's generator again."
    from fred_nb.evaluation import retraining
    from fred_nb.evaluation.runner import score_run

    config = retraining.RetrainingConfig(styles=STYLES)
    run = retraining.prepare_run("runs/baselines", image_directory, config, inputs.graph)
    assert list(run.load_images("corpus").ids) == list(benchmark.samples), "This is not the benchmark's corpus."
    for model_name, train_model in {"base": retraining.train_base_model, "full": retraining.train_full_model}.items():
        if not run.get_weights_path(model_name).exists():
            train_model(run)

    retraining.generate_targets(run)
    pixels = run.load_images("generated").images.ravel(), benchmark.of("generated").images.ravel()
    correlation = np.corrcoef(*pixels)[0, 1]
    print(f"The pixels that this model generates correlate {correlation:.3f} with the benchmark's generated targets.")
    assert correlation > 0.99, "This is not the benchmark's generator."
    inputs.targets["generated"].save(run.get_images_path("generated"))  # score the very images that the losses are of

    for label in score_run(run, benchmark, inputs, method_names):
        print(label)
    return load_run_scores(run.directory)


def store_predictions(benchmark, results):
    "Write `benchmark` with the predictions of `results`, and with those of its baselines that they do not replace."
    new_names = {result.method for result in results}
    kept_predictions = [baseline for baseline in benchmark.baselines if baseline.method not in new_names]
    new_predictions = [result.to_prediction(benchmark) for result in results]
    replace(benchmark, baselines=(*kept_predictions, *new_predictions)).save(BENCHMARK_PATH)


def main():
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="+", help="recipes or baselines, as `fred lab score --method` takes them")
    parser.add_argument("--with-model", action="store_true", help="train the generator, for gradient methods")
    arguments = parser.parse_args()

    benchmark = load_benchmark(BENCHMARK_PATH)
    image_directory = find_reference_images(benchmark)
    tables = (image_directory.with_name(f"{name}.csv") for name in ("paintings", "artists", "artist_relations"))
    inputs = material(benchmark, image_directory, art_graph(*tables))
    if arguments.with_model:
        results = score_with_model(arguments.methods, benchmark, inputs, image_directory)
    else:
        results = evaluate_methods(resolve_methods(arguments.methods), benchmark, inputs)
    store_predictions(benchmark, results)


if __name__ == "__main__":
    main()
