"""Does one Japanese sentence follow from another? The data is JSICK (Yanaka and Mineshima, CC BY-SA 4.0).

Its train.tsv and test.tsv are at https://github.com/verypluming/JSICK.

tanada run examples/entailment.py:entailment --train train.tsv --test test.tsv [--encoder NAME]
"""

import tanada as td
from tanada import ops

LABEL = "entailment_label_Ja"


@td.operator
def commonest_share(rows: td.Dataset) -> float:
    return float(rows.to_pandas()[LABEL].value_counts(normalize=True).max())


@td.workflow
def entailment(
    train: td.Dataset, test: td.Dataset, encoder: str | None = None, epochs: int | None = None
) -> dict[str, float]:
    model = ops.train_text_classifier(
        train, text="sentence_A_Ja", pair="sentence_B_Ja", label=LABEL, encoder=encoder, epochs=epochs
    )
    return {"accuracy": ops.evaluate(model, test)["accuracy"], "baseline": commonest_share(test)}
