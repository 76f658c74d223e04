"""The calls that Puna lacks. They can be imported, so a script fails only if it makes one."""

from typing import Any, NoReturn

from puna.errors import UnsupportedError

_NAMES = """
    adapter_get_alora_invocation_tokens adapter_get_alora_n_invocation_tokens
    adapter_lora_init_from_file_ptr apply_lora_from_file batch_ext_add
    batch_ext_add_embd batch_ext_add_embd_row batch_ext_add_seq batch_ext_add_token batch_ext_clear
    batch_ext_free batch_ext_init batch_ext_set_embd_state batch_ext_set_embd_state_row
    batch_ext_set_embd_token batch_ext_set_output_embd batch_ext_set_output_logits batch_ext_set_pos
    beam_search chat_apply_template chat_builtin_templates dump_timing_info_yaml flash_attn_type_name
    ftype_name get_ctx_other get_embeddings_layer_inp get_embeddings_nextn get_embeddings_nextn_ith
    get_embeddings_nextn_rows get_kv_cache_used_cells get_model_tensor get_sampled_candidates_count_ith
    get_sampled_candidates_ith get_sampled_logits_count_ith get_sampled_logits_ith get_sampled_probs_count_ith
    get_sampled_probs_ith get_sampled_token_ith get_timings grammar_accept_token grammar_copy grammar_free
    grammar_init kv_cache_view_free kv_cache_view_init kv_cache_view_update load_mode_from_str load_mode_name
    log_get max_tensor_buft_overrides model_apply_lora_from_file model_cls_label model_decoder_start_token
    model_dflash_selector_top_k model_dflash_variant model_ftype model_init_from_user model_load_from_file_ptr
    model_load_from_splits model_meta_arr_n model_meta_arr_str model_meta_key_str model_n_layer_nextn
    model_rope_type model_save_to_file model_target_layer_ids
    model_target_layer_ids_n n_rs_seq opt_epoch opt_init opt_param_filter_all perf_context perf_sampler
    process sample_classifier_free_guidance sample_grammar sampler_copy sampler_init sampler_init_adaptive_p
    sampler_init_grammar_lazy sampler_init_grammar_lazy_patterns sampler_init_infill set_abort_callback
    set_ctx_state_src set_embeddings_layer_inp
    set_embeddings_layer_inp_dev set_embeddings_nextn set_embeddings_nextn_dev set_embeddings_nextn_rows
    set_nextn_layer_offset set_sampler set_warmup split_path split_prefix state_seq_get_data_ext
    state_seq_get_size_ext state_seq_set_data_ext supports_embd_row version vocab_get_add_sep
    vocab_get_suppress_tokens
"""


def _lacking(name: str) -> Any:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"Puna does not support {name}")

    return refuse


globals().update({f"llama_{name}": _lacking(f"llama_{name}") for name in _NAMES.split()})
