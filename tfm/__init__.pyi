# The public names.
from . import plots as plots
from .api import distill as distill
from .api import finetune as finetune
from .api import fit as fit
from .api import pretrain as pretrain
from .api import probe as probe
from .api import train as train
from .errors import UserError as UserError
from .layers.attention import Mask as Mask
from .layers.attention import attend as attend
from .layers.block import Block as Block
from .loading import load as load
from .models.bert import Bert as Bert
from .models.bert import BertConfig as BertConfig
from .models.gpt import Gpt as Gpt
from .models.gpt import GptConfig as GptConfig
from .models.seq2seq import Seq2Seq as Seq2Seq
from .models.seq2seq import Seq2SeqConfig as Seq2SeqConfig
from .tasks.finetune.model import Predictor as Predictor
from .tasks.language_model.model import Generator as Generator
from .tasks.masked_lm.model import Encoder as Encoder
from .tasks.pretraining.model import Pretrained as Pretrained
from .tasks.probe.layers import LayerScores as LayerScores
from .tasks.translate.model import Translator as Translator
from .tasks.translate.translations import Translation as Translation
from .tasks.word_vectors.model import WordVectors as WordVectors
from .tokens import Tokens as Tokens
from .viz.attention import Attention as Attention

__version__: str
