"""A member written plainly in PyTorch: one answer at a time, with no packing and no cache."""

import numpy as np
import torch
import transformers

from jaxuq.text.encoders.bert import checkpoint_name


class TorchMember:
    """`start` has the head's and LoRA's first weights, by jaxuq's paths."""

    def __init__(self, folder, window, start, trained_layers=None, lora_rank=0, pooling="summary"):
        self.window, self.pooling = window, pooling
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.bert = transformers.BertModel.from_pretrained(folder, add_pooling_layer=False).eval()
        self.own = {
            path: torch.tensor(np.array(value), requires_grad=True)
            for path, value in start.items()
            if path.startswith("head/") or path.endswith(("/down", "/up"))
        }
        layers = self.bert.encoder.layer
        self.bert.requires_grad_(trained_layers is None and not lora_rank)
        for number in range(len(layers) - (trained_layers or len(layers)), len(layers)):
            layers[number].requires_grad_(not lora_rank)
            for part in ("query", "value") if lora_rank else ():
                path = f"encoder/layers/{number}/{part}"
                self._add_lora(getattr(layers[number].attention.self, part), path)

    def _add_lora(self, linear, path):
        down, up = self.own[f"{path}/down"], self.own[f"{path}/up"]
        linear.register_forward_hook(lambda _, inputs, output: output + inputs[0] @ down @ up)

    def weight(self, path):
        """The tensor that stands for one of jaxuq's weights, and whether it is transposed."""
        if path in self.own:
            return self.own[path], False
        name = checkpoint_name(path.removeprefix("encoder/"), "bert")
        return self.bert.get_parameter(name), path.endswith("kernel")

    def trained(self):
        return [*self.own.values(), *(p for p in self.bert.parameters() if p.requires_grad)]

    def decayed(self):
        linears = [m for m in self.bert.modules() if isinstance(m, torch.nn.Linear)]
        return [self.own["head/kernel"], *(m.weight for m in linears if m.weight.requires_grad)]

    def __call__(self, texts, references):
        vectors = [self._answer(*pair) for pair in zip(texts, references, strict=True)]
        return torch.stack(vectors) @ self.own["head/kernel"] + self.own["head/bias"]

    def _answer(self, text, reference):
        start, end = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        words = self.tokenizer.encode(text, add_special_tokens=False)
        second = self.tokenizer.encode(reference)[1:] if reference else []
        room, total, tokens = self.window - 2 - len(second), 0, 0
        for first in range(0, len(words) or 1, room):
            ids = [start, *words[first : first + room], end]
            types = [0] * len(ids) + [1] * len(second)
            total = total + len(types) * self._window(ids + second, types)
            tokens += len(types)
        return total / tokens

    def _window(self, ids, types):
        states = self.bert(
            torch.tensor([ids]), token_type_ids=torch.tensor([types]), output_hidden_states=True
        ).hidden_states
        if self.pooling == "cls":
            return states[-1][0, 0]
        if self.pooling == "mean":
            return states[-1][0].mean(0)
        layer, inputs = self.bert.encoder.layer[-1], states[-2][0]
        summary, attention = inputs.mean(0, keepdim=True), layer.attention.self
        parts = attention.query(summary), attention.key(inputs), attention.value(inputs)
        heads = [p.reshape(len(p), attention.num_attention_heads, -1).swapaxes(0, 1) for p in parts]
        attended = torch.nn.functional.scaled_dot_product_attention(*heads).reshape(1, -1)
        mixed = layer.attention.output(attended, summary)
        return layer.output(layer.intermediate(mixed), mixed)[0]
