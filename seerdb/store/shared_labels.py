"""A split holds its source's samples, so it has copies of their labels: they travel with it, and outlive the source."""

from seerdb.store.sql import Connection


def inherit_labels(connection: Connection, dataset_id: int) -> None:
    """For a dataset that was just stored."""
    linked = f"SELECT dataset_id FROM _label_links WHERE to_dataset = {dataset_id}"
    pass_labels_on(connection, f"FROM _sample_labels WHERE dataset_id IN ({linked})", f"dataset_id = {dataset_id}")


def pass_labels_on(connection: Connection, labels: str, takers: str) -> None:
    """`labels` is a query, and `takers` a condition on `dataset_id`. A sample keeps any value that it has."""
    if connection.execute("FROM _sample_labels LIMIT 1").fetchall():
        connection.execute(f"""
            INSERT INTO _sample_labels BY NAME WITH given AS ({labels})
            FROM _passed_on('given') ANTI JOIN _sample_labels USING (dataset_id, sample_id, key) WHERE {takers}
        """)
