"""The published families that tfm reads. A new one is a file beside this, and a line here."""

from tfm.interop.huggingface import (
    bert,
    deberta,
    distilbert,
    electra,
    gpt2,
    m2m100,
    marian,
    modernbert,
    mpnet,
    roberta,
    roformer,
    t5,
)
from tfm.interop.huggingface.layout import Layout

LAYOUTS: dict[str, Layout] = {
    layout.model_type: layout
    for layout in (
        bert.BertLayout(),
        roformer.RoFormerLayout(),
        distilbert.DistilBertLayout(),
        roberta.RobertaLayout(),
        roberta.XlmRobertaLayout(),
        roberta.CamembertLayout(),
        modernbert.ModernBertLayout(),
        mpnet.MPNetLayout(),
        deberta.DebertaLayout(),
        electra.ElectraLayout(),
        gpt2.Gpt2Layout(),
        marian.MarianLayout(),
        m2m100.M2M100Layout(),
        t5.T5Layout(),
    )
}
