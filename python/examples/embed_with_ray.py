"""Embeds a Parquet data set on a Ray cluster. Ray Data does the scheduling, the retries and the I/O."""

import argparse

import ray
import warpline


def commit_of(model: str, revision: str | None) -> str | None:
    return warpline.Embedder(model, revision=revision).revision


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a file, a folder or a URL that every node can read")
    parser.add_argument("destination", help="a folder or a URL that does not exist yet, and that every node can write")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--revision", help="the branch, tag or commit of a model on the hub")
    parser.add_argument("--column", default="text")
    parser.add_argument("--workers", type=int, help="by default, one for each GPU")
    parser.add_argument("--gpus-each", type=float, default=1, help="0 if Ray does not count your GPUs")
    parser.add_argument("--cpus-each", type=float, default=4, help="they tokenise")
    parser.add_argument("--batch-size", type=int, default=16384)
    arguments = parser.parse_args()

    ray.init()
    workers = arguments.workers or int(ray.cluster_resources().get("GPU", 0))
    if not workers:
        parser.error("Ray counts no GPU; give --workers and --gpus-each 0")
    # A branch can move before a late worker starts, so all get one commit. The driver may have no GPU to load it on.
    task = ray.remote(num_gpus=arguments.gpus_each, max_calls=1)(commit_of)
    commit = ray.get(task.remote(arguments.model, arguments.revision))
    # With a second batch in flight, the GPU does not idle between them.
    pool = ray.data.ActorPoolStrategy(size=workers, max_concurrent_calls_per_actor=2, enable_true_multi_threading=True)
    settings = {"model_name_or_path": arguments.model, "revision": commit, "column": arguments.column}
    # A block is the unit of work. Ray sizes it by its texts, which are far smaller than their vectors.
    blocks = ray.data.read_parquet(arguments.source).repartition(target_num_rows_per_block=arguments.batch_size)
    blocks.map_batches(
        warpline.EmbedColumn,
        fn_constructor_kwargs=settings,
        batch_format="pyarrow",
        batch_size=arguments.batch_size,
        compute=pool,
        num_gpus=arguments.gpus_each,
        num_cpus=arguments.cpus_each,
    ).write_parquet(arguments.destination, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
