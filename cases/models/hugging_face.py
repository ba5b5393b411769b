"""Models of `transformers` as they are, with random weights. Run them `--with transformers`."""

import torch
import transformers

from fusionlab import torch_case

BATCH, TOKENS = 4, 512


def built(model_class, config, dtype):
    with torch.device("cuda"):
        return model_class(config).to(dtype).eval()


def tokens():
    return torch.randint(2, 1000, (BATCH, TOKENS), device="cuda")


@torch_case(dtype=["half"], layers=[1])
def bart(dtype, layers):
    """Bart-large's encoder and decoder. nvFuser 0.2.36 writes out of bounds in one region."""
    config = transformers.BartConfig(encoder_layers=layers, decoder_layers=layers, use_cache=False)
    inputs = {"input_ids": tokens(), "decoder_input_ids": tokens()}
    return built(transformers.BartModel, config, dtype), inputs


@torch_case(dtype=["half"], layers=[1], backward=True)
def bert(dtype, layers):
    """BERT-base, with a mask for padding, forward and backward."""
    config = transformers.BertConfig(num_hidden_layers=layers)
    inputs = {"input_ids": tokens(), "attention_mask": torch.ones_like(tokens())}
    return built(transformers.BertModel, config, dtype), inputs


@torch_case(dtype=["half"], layers=[1])
def longformer(dtype, layers):
    """Longformer-base, with a window of 256 tokens. nvFuser 0.2.36 gets one update wrong."""
    config = transformers.LongformerConfig(
        num_hidden_layers=layers, attention_window=256, max_position_embeddings=1026
    )
    # Without positions it counts them with a `cumsum`, in a region that nvFuser 0.2.36 fails on.
    positions = torch.arange(2, TOKENS + 2, device="cuda").repeat(BATCH, 1)
    inputs = {"input_ids": tokens(), "position_ids": positions}
    return built(transformers.LongformerModel, config, dtype), inputs


@torch_case(dtype=["half"], layers=[1])
def llama(dtype, layers):
    """Layers as in Llama 3.2 1B, with 32 query heads and 8 key heads."""
    config = transformers.LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        use_cache=False,
    )
    return built(transformers.LlamaForCausalLM, config, dtype), {"input_ids": tokens()}


@torch_case(dtype=["half"], layers=[1])
def gpt2(dtype, layers):
    """The smallest GPT-2, with its language head."""
    config = transformers.GPT2Config(n_layer=layers, use_cache=False)
    return built(transformers.GPT2LMHeadModel, config, dtype), {"input_ids": tokens()}


@torch_case(dtype=["half"], layers=[1], backward=True)
def vit(dtype, layers):
    """ViT-base on images of 224 × 224, forward and backward. A convolution makes its patches."""
    config = transformers.ViTConfig(num_hidden_layers=layers)
    images = torch.randn(BATCH, 3, 224, 224, dtype=dtype, device="cuda")
    return built(transformers.ViTModel, config, dtype), {"pixel_values": images}
