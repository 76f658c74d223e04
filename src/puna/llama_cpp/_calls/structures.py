"""The C types that scripts fill and read. Fields that only version 0.2.28 has come last."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    Union,
    c_bool,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int8,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint32,
    c_void_p,
)  # fmt: skip
from typing import Any

llama_token = llama_pos = llama_seq_id = c_int32
llama_model_p = llama_vocab_p = llama_context_p = llama_memory_t = llama_grammar_p = c_void_p
llama_model_p_ctypes = llama_vocab_p_ctypes = llama_context_p_ctypes = llama_memory_t_ctypes = c_void_p
llama_token_p = POINTER(llama_token)
c_float_p, c_uint8_p, c_size_t_p = POINTER(c_float), POINTER(c_uint8), POINTER(c_size_t)

llama_progress_callback = CFUNCTYPE(c_bool, c_float, c_void_p)
llama_log_callback = CFUNCTYPE(None, c_int, c_char_p, c_void_p)
ggml_abort_callback = CFUNCTYPE(c_bool, c_void_p)
ggml_backend_sched_eval_callback = CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)


def _fields(**types: Any) -> list[tuple[str, Any]]:
    return list(types.items())


class llama_token_data(Structure):
    _fields_ = _fields(id=llama_token, logit=c_float, p=c_float)


llama_token_data_p = POINTER(llama_token_data)


class llama_token_data_array(Structure):
    _fields_ = _fields(data=llama_token_data_p, size=c_size_t, selected=c_int64, sorted=c_bool)


llama_token_data_array_p = POINTER(llama_token_data_array)


class llama_batch(Structure):
    _fields_ = _fields(
        n_tokens=c_int32, token=llama_token_p, embd=c_float_p, pos=POINTER(llama_pos),
        n_seq_id=POINTER(c_int32), seq_id=POINTER(POINTER(llama_seq_id)), logits=POINTER(c_int8),
        all_pos_0=llama_pos, all_pos_1=llama_pos, all_seq_id=llama_seq_id,
    )  # fmt: skip


class llama_logit_bias(Structure):
    _fields_ = _fields(token=llama_token, bias=c_float)


llama_logit_bias_p = POINTER(llama_logit_bias)


class llama_model_kv_override_value(Union):
    _fields_ = _fields(
        val_i64=c_int64, val_f64=c_double, val_bool=c_bool, val_str=c_char * 128,
        int_value=c_int64, float_value=c_double, bool_value=c_bool,
    )  # fmt: skip


class llama_model_kv_override(Structure):
    _fields_ = _fields(tag=c_int, key=c_char * 128, value=llama_model_kv_override_value)


class llama_model_tensor_override(Structure):
    _fields_ = _fields(pattern=c_char_p, type=c_int)


class llama_model_imatrix_data(Structure):
    _fields_ = _fields(name=c_char_p, data=c_float_p, size=c_size_t)


class llama_model_quantize_params(Structure):
    _fields_ = _fields(
        nthread=c_int32, ftype=c_int, output_tensor_type=c_int, token_embedding_type=c_int,
        allow_requantize=c_bool, quantize_output_tensor=c_bool, only_copy=c_bool, pure=c_bool,
        keep_split=c_bool, dry_run=c_bool, imatrix=POINTER(llama_model_imatrix_data),
        kv_overrides=POINTER(llama_model_kv_override), tt_overrides=POINTER(llama_model_tensor_override),
        prune_layers=POINTER(c_int32), max_buf_size=c_size_t,
    )  # fmt: skip


class llama_model_params(Structure):
    _fields_ = _fields(
        devices=c_void_p, tensor_buft_overrides=c_void_p, n_gpu_layers=c_int32, split_mode=c_int,
        load_mode=c_int, lazy_mode=c_int, main_gpu=c_int32, tensor_split=c_float_p,
        progress_callback=llama_progress_callback, progress_callback_user_data=c_void_p,
        kv_overrides=POINTER(llama_model_kv_override), vocab_only=c_bool, check_tensors=c_bool,
        use_extra_bufts=c_bool, no_host=c_bool, no_alloc=c_bool, load_mtp=c_bool,
        use_mmap=c_bool, use_mlock=c_bool,
    )  # fmt: skip


class llama_context_params(Structure):
    _fields_ = _fields(
        n_ctx=c_uint32, n_batch=c_uint32, n_ubatch=c_uint32, n_seq_max=c_uint32, n_rs_seq=c_uint32,
        n_outputs_max=c_uint32, n_outputs_max_per_seq=c_uint32, n_threads=c_int32, n_threads_batch=c_int32,
        ctx_type=c_int, rope_scaling_type=c_int, pooling_type=c_int, attention_type=c_int,
        flash_attn_type=c_int, rope_freq_base=c_float, rope_freq_scale=c_float, yarn_ext_factor=c_float,
        yarn_attn_factor=c_float, yarn_beta_fast=c_float, yarn_beta_slow=c_float, yarn_orig_ctx=c_uint32,
        cb_eval=ggml_backend_sched_eval_callback, cb_eval_user_data=c_void_p, type_k=c_int, type_v=c_int,
        moe_cache_size=c_size_t, moe_cache_cpu_share=c_float, abort_callback=ggml_abort_callback,
        abort_callback_data=c_void_p, embeddings=c_bool, offload_kqv=c_bool, no_perf=c_bool,
        op_offload=c_bool, swa_full=c_bool, kv_unified=c_bool, samplers=c_void_p, n_samplers=c_size_t,
        ctx_other=c_void_p,
        seed=c_uint32, mul_mat_q=c_bool, logits_all=c_bool, embedding=c_bool,
    )  # fmt: skip


class llama_sampler_chain_params(Structure):
    _fields_ = _fields(no_perf=c_bool)


def llama_model_default_params() -> llama_model_params:
    return llama_model_params(
        n_gpu_layers=-1, split_mode=1, load_mode=-1, lazy_mode=1, use_extra_bufts=True, use_mmap=True
    )


def llama_context_default_params() -> llama_context_params:
    return llama_context_params(
        n_ctx=512, n_batch=2048, n_ubatch=512, n_seq_max=1, n_outputs_max_per_seq=1, n_threads=4,
        n_threads_batch=4, rope_scaling_type=-1, pooling_type=-1, attention_type=-1, flash_attn_type=-1,
        yarn_ext_factor=-1, yarn_attn_factor=-1, yarn_beta_fast=-1, yarn_beta_slow=-1, type_k=1, type_v=1,
        offload_kqv=True, no_perf=True, op_offload=True, swa_full=True, seed=0xFFFFFFFF, mul_mat_q=True,
    )  # fmt: skip


def llama_sampler_chain_default_params() -> llama_sampler_chain_params:
    return llama_sampler_chain_params(no_perf=True)
