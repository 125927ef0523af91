"""An id is the same whichever type holds it."""

from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import binmetrics_spark as bm
from tests.labels.chargebacks import JOINS
from tests.support.files import predictions, run_of, write

ROWS = predictions(90)
UUIDS = [UUID(int=7), *(UUID(bytes=np.random.default_rng(at).bytes(16), version=4) for at in range(89))]
AUC = roc_auc_score(ROWS["label"], ROWS["score"])


def uuids(form):
    raw = pa.array([value.bytes for value in UUIDS], pa.binary(16))
    forms = {"uuid": raw.cast(pa.uuid()), "16 bytes": raw, "bytes": raw.cast(pa.binary())}
    return forms.get(form) or pa.array(map(str, UUIDS))


@JOINS
@pytest.mark.parametrize("form", ["uuid", "16 bytes", "bytes", "text"])
def test_a_uuid_matches_its_bytes_and_its_text(tmp_path, form, join):
    for at, own in enumerate(["uuid", "16 bytes", "text"]):
        write(tmp_path / f"{at}.parquet", ROWS.append_column("id", uuids(own)).slice(30 * at, 30))
    labels = pa.table({"id": uuids(form)}).filter(ROWS["label"].cast(pa.bool_()))
    result = bm.evaluate(tmp_path, labels=labels, id="id", positives_only=True, **join)
    assert (result.value("roc_auc"), run_of(result)["labels_unmatched"]) == (pytest.approx(AUC), 0)


def test_text_of_16_bytes_is_no_uuid_but_still_matches_its_bytes(engine):
    texts = pa.array(["1234567890123456", "caf\xe9-1234567890", "sixteen letters!", None])
    rows = pa.table({"id": texts, "score": [0.9, 0.8, 0.1, 0.2]})
    labels = pa.table({"id": texts.cast(pa.binary()), "label": [1, 1, 0, 0]})
    result = bm.evaluate(rows, labels=labels, id="id", engine=engine)
    assert (result.value("roc_auc"), run_of(result)["labels_matched"]) == (1, 3)


@pytest.mark.parametrize("as_file", [False, True])
def test_a_dictionary_of_string_views_serves_in_every_role(engine, tmp_path, as_file):
    def coded(values):
        plain = pa.array(map(str, values)).dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            plain.indices.cast(pa.uint32()), plain.dictionary.cast(pa.string_view())
        )

    texts = {"id": range(90), "user": ROWS["user"], "country": ROWS["country"]}
    rows = pa.table({"score": ROWS["score"]} | {name: coded(values) for name, values in texts.items()})
    if as_file:
        import polars

        polars.from_arrow(rows).write_parquet(rows := tmp_path / "f.parquet")
    labels = pa.table({"id": coded(range(90)), "label": coded(ROWS["label"])})
    settings = {"group": "user", "segment": "country", "where": "country <> 'FR'"}
    result = bm.evaluate(rows, labels=labels, id="id", engine=engine, **settings)
    expected = bm.evaluate(ROWS, engine="local", **settings)
    for metric in ("roc_auc", "group_auc"):
        assert result.value(metric) == pytest.approx(expected.value(metric))
