"""A pretrained Hugging Face encoder as one tower for claims and evidence."""

from torch import Tensor

from freshbatch.errors import DataError
from freshbatch.fever.pretrained import from_pretrained
from freshbatch.ops.packed_text import PaddedText

from .retriever import RetrievalLoss, Retriever, Side


class BiEncoder(Retriever):
    """The mean of an encoder's last layer over a text's tokens. It needs the `hf` extra.

    Give the DataModule `features="hf"` and the same name as its `tokenizer`.

    Args:
        name: A model on the hub, or a folder. Its weights must be safetensors, never a pickle.
        loss: "softmax" over a claim's candidates, or "pair" to classify each pair.
        scale: The factor that turns a cosine into a logit.
    """

    def __init__(
        self,
        name: str = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        loss: RetrievalLoss = "softmax",
        scale: float = 20.0,
        lr: float = 2e-5,
        lr_decay: float = 1.0,
    ) -> None:
        super().__init__(loss, scale, lr, lr_decay)
        self._pretrained_name = str(name)
        self.encoder = from_pretrained("AutoModel", name, use_safetensors=True).train()
        if (pooler := getattr(self.encoder, "pooler", None)) is not None:
            pooler.requires_grad_(False)  # DDP refuses a trainable weight that is never used

    def _embed(self, text: PaddedText, side: Side) -> Tensor:
        if text.ids.ndim != 2:
            raise DataError(
                f"{type(self).__name__} reads tokens. Give the DataModule features='hf' and "
                f"tokenizer={self._pretrained_name!r}."
            )
        attended = text.mask.clone()
        attended[:, 0] = True  # attention over an empty text would be NaN
        states = self.encoder(input_ids=text.ids, attention_mask=attended).last_hidden_state
        sums: Tensor = (states * text.mask[..., None]).sum(1)
        return sums / text.mask.sum(1, keepdim=True).clamp(min=1)
