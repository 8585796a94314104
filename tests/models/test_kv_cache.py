import numpy as np
import pytest
from ttml.ops.attention import scaled_dot_product_attention_composite
from ttml.ops.multi_head_utils import grouped_heads_creation, heads_fusion
from ttml.ops.rope import rope

import ttml
from tests.models.small import CONTEXT, deepseek, gpt, ids, llama, qwen3, tokens
from ttml.models import KvCache, KvCacheConfig
from ttml.models.llama.gqattn import GroupedQueryAttention


@pytest.mark.parametrize("build", [gpt, llama, qwen3, deepseek])
def test_cached_steps_give_the_whole_sequences_logits(engine, build, monkeypatch):
    monkeypatch.setattr(ttml.models.kv_cache, "SMALLEST_CAPACITY", 2)
    model, cache = build().to(ttml.float32), KvCache()
    whole = model(ids(tokens())).to_numpy()
    for pieces in np.split(tokens(), [3, 4, 5, 9], axis=1), [tokens()]:
        cache.reset()
        logits = [model(ids(piece), kv_cache=cache) for piece in pieces]
        assert cache.get_cache_position() == CONTEXT and not logits[0].requires_grad
        np.testing.assert_allclose(np.concatenate([each.to_numpy() for each in logits], axis=2), whole, atol=1e-5)


def test_the_position_moves_with_the_last_layer():
    cache, new = KvCache(2, 1, 1, max_seq_len=4, head_dim=1), ttml.tensor([[[[1.0], [2.0], [3.0]]]]).bfloat16()
    assert (cache.num_layers(), cache.empty(), cache.get_k_cache(1).dtype) == (2, False, ttml.bfloat16)
    assert (cache.update(0, new.value, (-new).value, 2), cache.get_cache_position()) == (2, 0)
    assert (cache.update(1, new.value, new.value, 2), cache.get_cache_position()) == (2, 2)
    assert cache.update(0, new.value, (-new).value, 1) == 3
    assert cache.get_k_cache(0).to_numpy().ravel().tolist() == [1, 2, 1, 0]
    assert cache.get_v_cache(0).to_numpy().ravel().tolist() == [-1, -2, -1, 0]
    for layer, count, message in (2, 1, "no layer 2"), (0, 4, "new_tokens is 4"), (0, 3, "5 positions"):
        with pytest.raises(RuntimeError, match=message):
            cache.update(layer, new.value, new.value, count)
    cache.clear()
    assert cache.empty() and cache.get_cache_position() == 0


class HandWritten(GroupedQueryAttention):
    def forward_kv(self, input, mask, kv_cache, layer_idx, new_tokens):
        q, k, v = grouped_heads_creation(self.q_linear(input), self.kv_linear(input), self.num_heads, self.num_groups)
        q, k = (rope(each, self.rope_params, kv_cache.get_cache_position()) for each in (q, k))
        kv_cache.update(layer_idx, k.get_value(), v.get_value(), new_tokens)
        buffers = kv_cache.get_k_cache(layer_idx), kv_cache.get_v_cache(layer_idx)
        k, v = (ttml.Tensor(each)[:, :, : mask.shape()[-1]] for each in buffers)
        return self.out_linear(heads_fusion(scaled_dot_product_attention_composite(q, k, v, mask)))


@pytest.mark.parametrize("kind", [GroupedQueryAttention, HandWritten])
def test_padded_inputs_and_masks_give_a_row_for_each_position(kind):
    model, cache = llama(), KvCache(KvCacheConfig(2, 2, 2, 8, 6))
    for block in model.blocks:
        old = block.attention
        block.attention = kind(old.embedding_size, old.num_heads, old.num_groups, old.dropout_prob, old.rope_params)
    whole = model.to(ttml.float32)(ids(tokens())).to_numpy()
    for start, stop in (0, 5), (5, 6):
        padded = np.pad(tokens()[:, start:stop], [(0, 0), (0, 32 - stop + start)])
        mask = ttml.Tensor.from_numpy(np.tri(32, 32, start, np.float32)[None, None])
        logits = model(ids(padded), mask, cache, stop - start).to_numpy()
        assert logits.shape[2] == 32
        np.testing.assert_allclose(logits[:, :, : stop - start], whole[:, :, start:stop], atol=1e-5)
    assert cache.length == 6


def test_what_does_not_fit_is_refused_and_changes_nothing():
    model, cache = llama(), KvCache(KvCacheConfig(2, 2, 2, 8, 6))
    model(ids(tokens(length=6)), None, cache)
    with pytest.raises(ValueError, match="9 positions"):
        model(ids(tokens(length=3)), None, cache)
    with pytest.raises(ValueError, match="do not continue"):
        model(ids(tokens(length=1)[:1]), None, cache)
    with pytest.raises(ValueError, match="a row for each of the 1 input"):
        model(ids(tokens(length=1)), ttml.ones(1, 1, 32, 32), cache)
    with pytest.raises(ValueError, match="it has 2 layers, and the model 1"):
        llama(num_hidden_layers=1)(ids(tokens(length=1)), None, cache)
    with pytest.raises(ValueError, match="give layer_idx and new_tokens"):
        model.blocks[0].attention(ttml.ones(2, 1, 1, 24), None, cache)
    assert cache.length == 6


def test_qwen3_takes_a_scripts_own_cache():
    class Past(dict):
        def get_seq_length(self):
            return self[0][0].shape[2] if self else 0

        def update(self, layer, *new):
            self[layer] = [ttml.cat(pair, 2) for pair in zip(self[layer], new, strict=True)] if layer in self else new
            return self[layer]

    model, past = qwen3().to(ttml.float32), Past()
    logits = [model(ids(piece), None, past_key_values=past, labels=None) for piece in np.split(tokens(), [7, 8], 1)]
    np.testing.assert_allclose(ttml.cat(logits, 2).to_numpy(), model(ids(tokens())).to_numpy(), atol=1e-5)
