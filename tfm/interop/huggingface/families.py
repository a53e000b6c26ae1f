"""The published families that tfm reads. A new one is a file beside this, and a line here."""

from tfm.interop.huggingface import bert, distilbert, gpt2, marian, modernbert, roberta, roformer, t5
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
        gpt2.Gpt2Layout(),
        marian.MarianLayout(),
        t5.T5Layout(),
    )
}
