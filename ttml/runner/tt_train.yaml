# The names of tt-train and ttnn that ttml supports, under their module or class, with the signatures they have there.
# `ttml run --strict` reports whatever else a script uses, and the tests hold ttml to every line.
# A bare name is a value, or a function whose signature is unconfirmed. Arguments before `/` have unconfirmed names.

ttml:
  - NamedParameters
  - manual_seed(seed)
  - track_dram_footprint()
  - Sharding
  - Mesh(shape, axis_names)
  - open_device_mesh(mesh, device_ids=None)
  - close_device_mesh()
  - mesh()
  - maybe_mesh()
  - sync_gradients(parameters, axis_names=("dp",))
  - _ttml
  - lazy_init()
  - is_lazy_init_enabled()
  - materialize_module(root, mesh_device=None, layout_plan=None, on_device_init=False)
ttml.lazy:
  - lazy_init
  - is_lazy_init_enabled
  - materialize_module
ttml.fsdp:
  - fully_shard(module, shard_dim="auto", mesh_axis="fsdp", reshard_after_forward=True, replicate=...)
  - is_fsdp_managed(tensor, /)
  - fsdp_axis_of(tensor, /)
  - replicated_parameters(module)
  - unmatched_replicate_patterns(module, patterns)

ttml.autograd:
  - GradMode
  - PreferredPrecision
  - Tensor
  - create_tensor(value=None, requires_grad=True)
  - AutoContext
  - Function
  - FunctionContext
  - get_links(tensors)
  - callback(tensor, fn)
  - DistributedConfig(enable_ddp=False, enable_tp=False)
ttml.autograd.Tensor:
  - from_numpy(numpy_tensor, layout=TILE, new_type=None, mapper=None)
  - to_numpy(self, new_type=None, composer=None, precision=None)
  - get_value(self, precision=HALF)
  - set_value(self, value)
  - assign(self, other)
  - shape
  - dtype
  - tensor
  - get_shape(self)
  - get_rank(self)
  - to_string(self)
  - get_requires_grad(self)
  - set_requires_grad(self, requires_grad)
  - is_grad_initialized(self)
  - get_grad(self)
  - get_grad_rw(self)
  - get_grad_tensor(self)
  - set_grad(self, grad)
  - add_grad(self, grad)
  - set_grad_from_tensor(self, grad_tensor)
  - backward(self, retain_graph)
  - get_node(self)
  - set_node(self, node)
  - clean_node(self)
  - __add__(self, other, /)
  - __sub__(self, other, /)
  - __mul__(self, other, /)
  - __div__(self, other, /)
ttml.autograd.AutoContext:
  - get_instance()
  - open_device(self, mesh_shape=None, device_ids=None)
  - close_device(self)
  - get_device(self)
  - get_profiler(self)
  - close_profiler(self)
  - reset_graph(self)
  - set_gradient_mode(self, mode)
  - get_gradient_mode(self)
  - set_seed(self, seed)
  - get_seed(self)
  - get_generator_state(self)
  - set_generator_state(self, state)
  - add_backward_node(self, grad_function, links)
  - initialize_parallelism_context(self, config)
  - get_parallelism_context(self)
  - is_parallelism_context_initialized(self)
  - initialize_distributed_context
  - get_distributed_context(self)
  - initialize_socket_manager(self, socket_type)
  - get_socket_manager(self)
ttml.autograd.Function:
  - forward
  - backward
  - apply
ttml.autograd.FunctionContext:
  - save_for_backward(self, *tensors)
  - saved_tensors

ttml.ops:
  - ReduceType
  - rand(shape, a=0.0, b=1.0, *, seed=None, dtype=BFLOAT16, layout=TILE, mesh_mapper=None)
  - randn(shape, mean=0.0, std=1.0, *, seed=None, dtype=BFLOAT16, layout=TILE, mesh_mapper=None)
ttml.ops.binary:
  - add(a, b, /)
  - sub(a, b, /)
  - mul(a, b, /)
  - div(a, b, /)
  - min(a, b, /)
  - max(a, b, /)
ttml.ops.unary:
  - relu(tensor)
  - silu(tensor, use_composite_bw=False)
  - gelu(tensor, *, variant=Accurate)
  - mean(tensor)
  - exp(tensor)
  - clip(tensor, lo, hi)
  - log_softmax(tensor, dim)
  - log_softmax_moreh(tensor, dim)
  - broadcast_batch(tensor, new_batch_dim)
ttml.ops.linear:
  - linear(tensor, weight, bias=None)
ttml.ops.matmul:
  - matmul_op(a, b, transpose_a=False, transpose_b=False)
ttml.ops.embedding:
  - embedding(tensor, weight)
ttml.ops.dropout:
  - dropout(tensor, probability, use_per_device_seed=False)
ttml.ops.layernorm:
  - layernorm(tensor, gamma, beta=None)
  - composite_layernorm(tensor, gamma, beta=None)
ttml.ops.rmsnorm:
  - rmsnorm(tensor, gamma, epsilon)
  - rmsnorm_composite(tensor, gamma, epsilon)
ttml.ops.loss:
  - cross_entropy_loss(prediction, target, reduce=MEAN)
  - mse_loss(prediction, target, reduce=MEAN)
  - nll_loss(prediction, target, reduce=MEAN)
ttml.ops.reshape:
  - reshape(tensor, shape)
ttml.ops.multi_head_utils:
  - heads_creation(qkv, num_heads)
  - grouped_heads_creation(qs, kvs, num_heads, num_groups)
  - heads_fusion(x)
  - split_heads(x, num_heads)
ttml.ops.attention:
  - scaled_dot_product_attention(query, key, value, mask=None)
  - scaled_dot_product_attention_composite(query, key, value, mask=None)
ttml.ops.rope:
  - RopeScalingParams
  - RotaryEmbeddingParams
  - build_rope_params(sequence_length, head_dim, theta=10000.0, rope_scaling_params=...)
  - rope(input, rope_params, token_position=0)
ttml.ops.swiglu:
  - swiglu(tensor, w1, w2, w3, dropout_prob=0.0, use_per_device_seed=True)
ttml.ops.sample:
  - sample_op(logits, temperature, seed, logits_mask=None, seed_axes=None, positions=None, *, logits_padding_mask=None)
ttml.ops.distributed:
  - GradOutputType
  - all_reduce(tensor, noop_backward=False, cluster_axis=None)
  - reduce_scatter(tensor, dim, cluster_axis=None)
  - scatter(tensor, dim, cluster_axis=None)
  - all_gather(tensor, dim, cluster_axis=None, grad_output_type=...)
  - broadcast(tensor, cluster_axis=None)
  - vocab_parallel_cross_entropy_loss(logits, targets, cluster_axis=None, reduce=MEAN)

ttml.modules:
  - RunMode
  - ModuleBase
  - AbstractModuleBase
  - Parameter(tensor)
  - Buffer(tensor)
  - TensorMetadata
  - ModuleList(modules=None)
  - ModuleDict(modules=None)
  - LinearLayer(in_features, out_features, has_bias=True, weight_init=None, bias_init=None)
  - Embedding(num_embeddings, embedding_dim, weight_init=None)
  - LoraConfig(rank=8, alpha=16.0, target_modules=..., use_rslora=False, is_bias_trainable=False,
      trainable_modules=..., lora_dropout=0.0, verbose=False)
  - LoraModel(model, config)
  - LoraLinear(base_layer, config)
  - LoraColumnParallelLinear(base_layer, config)
  - LoraRowParallelLinear(base_layer, config)
  - ColumnParallelLinear(in_features, out_features, has_bias=True, weight_init=None, bias_init=None,
      gather_output=False, axis_name="tp", *, sequence_parallel=False)
  - RowParallelLinear(in_features, out_features, has_bias=True, weight_init=None, bias_init=None,
      input_is_parallel=False, axis_name="tp", *, sequence_parallel=False)
  - VocabParallelEmbedding(num_embeddings, embedding_dim, weight_init=None, axis_name="tp", *, sequence_parallel=False)
  - FeatureParallelEmbedding(num_embeddings, embedding_dim, weight_init=None, axis_name="tp", gather_output=True, *,
      sequence_parallel=False)
ttml.modules.linear:
  - LinearLayer
  - ColumnParallelLinear
  - RowParallelLinear
ttml.modules.module_base:
  - AbstractModuleBase
  - ModuleDict
  - ModuleList
ttml.modules.parameter:
  - LAZY_PARAMETER_ACCESS_MSG
  - TensorMetadata
  - Parameter(tensor)
  - Buffer(tensor)
ttml.modules.ModuleBase:
  - parameters(self)
  - train(self)
  - eval(self)
  - set_run_mode(self, mode)
  - get_run_mode(self)
  - get_name(self)
  - create_name(self, name)
  - register_tensor(self, tensor, name)
  - register_module(self, module, name)
  - override_tensor
  - override_module
ttml.modules.AbstractModuleBase:
  - forward
  - named_parameters(self, prefix="")
  - named_modules
  - named_children
  - named_buffers
  - modules
  - children
  - buffers
  - state_dict
ttml.modules.ModuleList:
  - append(self, module, /)
  - extend(self, modules, /)
  - insert(self, index, module, /)
  - pop
ttml.modules.ModuleDict:
  - keys(self)
  - values(self)
  - items(self)
  - get
  - update
  - pop
  - clear(self)

ttml.init:
  - manual_seed(seed)
  - calculate_gain(nonlinearity, param=None)
  - uniform(a=0.0, b=1.0)
  - normal(mean=0.0, std=1.0)
  - constant(val)
  - zeros()
  - ones()
  - xavier_uniform(gain=1.0)
  - xavier_normal(gain=1.0)
  - kaiming_uniform(a=0, mode="fan_in", nonlinearity="leaky_relu")
  - kaiming_normal(a=0, mode="fan_in", nonlinearity="leaky_relu")
  - uniform_(tensor, /, a=0.0, b=1.0)
  - normal_(tensor, /, mean=0.0, std=1.0)
  - constant_(tensor, /, val)
  - zeros_(tensor, /)
  - ones_(tensor, /)
  - xavier_uniform_(tensor, /, gain=1.0)
  - xavier_normal_(tensor, /, gain=1.0)
  - kaiming_uniform_(tensor, /, a=0, mode="fan_in", nonlinearity="leaky_relu")
  - kaiming_normal_(tensor, /, a=0, mode="fan_in", nonlinearity="leaky_relu")

ttml.optimizers:
  - SGDConfig
  - AdamWConfig
  - AdamWFullPrecisionConfig
  - MuonConfig
  - OptimizerBase(parameters)
  - SGD(parameters, config, param_groups=...)
  - AdamW(parameters, config, param_groups=...)
  - MorehAdamW(parameters, config)
  - AdamWFullPrecision
  - MuonComposite
  - NoOp(parameters)
  - RemoteOptimizer(parameters, aggregator_rank)
  - create_optimizer(config, params)
  - register_optimizer(type, creator)
ttml.optimizers.RemoteOptimizer:
  - send_gradients(self)
  - receive_weights(self)
  - get_sorted_parameters(self)
ttml.optimizers.SGDConfig:
  - make(lr, momentum, dampening, weight_decay, nesterov)
ttml.optimizers.AdamWConfig:
  - make(lr, beta1, beta2, epsilon, weight_decay, amsgrad=False, stochastic_rounding=False)
ttml.optimizers.AdamWFullPrecisionConfig:
  - make(lr, beta1, beta2, epsilon, weight_decay, amsgrad=False)
ttml.optimizers.MuonConfig:
  - make(lr=1e-3, momentum=0.95, ns_steps=5)
ttml.optimizers.OptimizerBase:
  - zero_grad(self)
  - step(self)
  - get_lr(self)
  - set_lr(self, lr)
  - get_name(self)
  - get_state_dict(self)
  - set_state_dict(self, dict, /)
  - print_stats(self)
  - get_group_lrs(self)
  - set_group_lrs(self, lrs)
  - get_initial_group_lrs(self)
  - get_initial_lr(self)
  - get_param_groups(self)
  - get_defaults(self)
  - get_group_options(self, key)
  - set_group_options(self, key, values)
  - set_param_group_option(self, group_idx, key, value)

ttml.core:
  - clip_grad_norm(parameters, max_norm, p_norm_type=2.0, error_if_nonfinite=False)
  - zeros_like(tensor)
  - ones_like(tensor)
  - empty_like(tensor)
ttml.core.utils:
  - MemoryUsageTracker
ttml.core.utils.MemoryUsageTracker:
  - begin_capture(mode=...)
  - snapshot(name)
  - end_capture(name="END_TRACE")
  - print_memory_usage()
  - clear()
  - get_dram_usage(name=...)
  - get_dram_usage_all()
  - get_trace_names()
ttml.core.distributed:
  - concat_mesh_to_tensor_composer(mesh_device, dim)
  - enable_fabric(n, /)
  - shard_tensor_to_mesh_mapper(device, dim, cluster_axis=None)
  - synchronize_gradients(parameters, cluster_axes=None)
  - create_mesh_composer(mesh_device, config)
  - create_mesh_composer_config
  - SocketType
  - replicate_tensor_to_mesh_mapper(device)
  - disable_fabric()
  - mesh_partition(tensor, dim, cluster_axis=None)
  - all_reduce(tensor, cluster_axis=None)
  - all_gather(tensor, dim, cluster_axis=None)
  - reduce_scatter(tensor, dim, cluster_axis=None)
ttml.parallel:
  - TPStrategy
ttml.sharding:
  - Sharding

ttml.models:
  - RunnerType
  - WeightTyingType
  - EmbeddingPlacement
  - BaseTransformer
  - memory_efficient_runner(forward_impl, input, mask, *args, **kwargs)
  - KvCache
  - KvCacheConfig(num_layers, batch_size, num_groups, max_seq_len, head_dim)
  - LinearRegression
  - create_linear_regression_model
  - NanoGPT
  - NanoGPTConfig
  - create_nanogpt
  - Llama
  - LlamaConfig
  - Qwen3
  - Qwen3Config
  - DeepSeek
  - DeepSeekConfig
ttml.models.KvCache:
  - update(self, layer_idx, key_states, value_states, new_tokens)
  - get_k_cache(self, layer_idx)
  - get_v_cache(self, layer_idx)
  - get_cache_position(self)
  - reset(self)
  - clear(self)
  - empty(self)
  - num_layers(self)
ttml.models.linear_regression:
  - LinearRegression(in_features, out_features=1, bias=True, init_scale=None)
  - create_linear_regression_model(in_features, out_features=1, bias=True)
ttml.models.nanogpt:
  - NanoGPTConfig(*, vocab_size=50304, block_size=1024, n_embd=768, n_layer=12, n_head=12, dropout=0.2, bias=True,
      runner_type=Default, weight_tying=Disabled, positional_embedding_type="trainable", experimental=...)
  - NanoGPTExperimentalConfig
  - NanoGPT(config)
  - create_nanogpt(config)
  - TrainablePositionalEmbedding(sequence_length, embedding_dim, dropout_prob=0.0)
  - PositionalEmbedding(sequence_length, embedding_dim, dropout_prob=0.0)
  - GPTBlock(embedding_dim, num_heads, dropout=0.0, bias=True, use_composite_layernorm=False)
  - calculate_flops_per_token(config, seq_len)
ttml.models.nanogpt.flops:
  - calculate_flops_per_token(config, seq_len)
ttml.models.nanogpt.NanoGPT:
  - forward(self, idx, mask=None)
  - load_from_safetensors(self, folder, /)
ttml.models.nanogpt.multi_head_attention:
  - MultiHeadAttention(embedding_dim, num_heads, dropout=0.0)
ttml.models.nanogpt.gpt_mlp:
  - GPTMLP(embedding_dim, dropout=0.0)
ttml.models.llama:
  - LlamaConfig(*, hidden_size=384, intermediate_size=None, num_hidden_layers=6, num_attention_heads=6,
      num_key_value_heads=2, vocab_size=256, max_position_embeddings=256, rope_theta=10000.0, attention_bias=False,
      rms_norm_eps=1e-5, attention_dropout=0.0, mlp_dropout=0.0, runner_type=Default, weight_tying=Disabled,
      rope_scaling=..., use_tp=False, embedding_placement=..., use_composite_sdpa=False, tp_strategy=...)
  - LlamaRopeScalingConfig(scaling_factor=0.0, high_freq_factor=4.0, low_freq_factor=1.0, original_context_length=0)
  - Llama(config)
  - RMSNormLayer(features, epsilon=1e-5, use_composite=False)
  - create_llama_model(config)
  - CppLlama
  - CppLlamaConfig()
  - create_cpp_llama_model(config)
  - load_from_safetensors(model, safetensors_path, config)
  - calculate_flops_per_token(config, seq_len)
ttml.models.llama.safetensors_loader:
  - load_from_safetensors(model, safetensors_path, config)
ttml.models.llama.flops:
  - calculate_flops_per_token(config, seq_len)
ttml.models.llama.gqattn:
  - GroupedQueryAttention(embedding_size, num_heads, num_groups, dropout, rope_params, bias_linears=False,
      use_tp=False)
ttml.models.llama.LlamaConfig:
  - from_hf(hf_config, max_position_embeddings, **overrides)
ttml.models.llama.Llama:
  - forward(self, input, mask, kv_cache=None, new_tokens=None)
  - load_from_safetensors(self, folder, /)
ttml.models.llama.transformer:
  - LlamaBlock(hidden_size, num_attention_heads, num_key_value_heads, rope_params, attention_dropout=0.0,
      mlp_dropout=0.0, intermediate_size=None, attention_bias=False, use_tp=False)
  - LlamaMLP(embedding_size, intermediate_size=None, dropout=0.0, use_tp=False)
  - compute_swiglu_intermediate_size(hidden_size, multiple_of=256)
  - RMSNormLayer(features, epsilon=1e-5, use_composite=False)
ttml.models.qwen3:
  - Qwen3Config(hidden_size=1024, intermediate_size=3072, num_hidden_layers=28, num_attention_heads=16,
      num_key_value_heads=8, head_dim=128, vocab_size=256, max_position_embeddings=512, rms_norm_eps=1e-6,
      attention_bias=False, attention_dropout=0.0, rope_theta=1e6, runner_type=Default, weight_tying=Disabled,
      rope_scaling=...)
  - Qwen3RopeScalingConfig(scaling_factor=0.0, high_freq_factor=4.0, low_freq_factor=1.0, original_context_length=0)
  - create_qwen3_config_from_hf(hf_config, max_sequence_length, runner_type=Default)
  - Qwen3(config, track_memory=0)
  - load_from_safetensors(model, safetensors_path, config)
  - Qwen3Block(config, layer_idx)
  - Qwen3RMSNorm(hidden_size, eps=1e-6)
  - ConcatLastDim
  - RMSNormFunction
  - calculate_flops_per_token(config, seq_len)
ttml.models.qwen3.attention:
  - Qwen3Attention(config, layer_idx)
ttml.models.qwen3.transformer:
  - Qwen3Block(config, layer_idx)
  - Qwen3MLP(hidden_size, intermediate_size)
  - Qwen3RMSNorm(hidden_size, eps=1e-6)
ttml.models.qwen3.autograd_ops:
  - ConcatLastDim
  - RMSNormFunction
ttml.models.qwen3.flops:
  - calculate_flops_per_token(config, seq_len)
ttml.models.deepseek:
  - DeepSeekConfig(vocab_size=32000, dim=512, inter_dim=1536, moe_inter_dim=256, n_layers=8, n_dense_layers=2,
      n_heads=8, n_routed_experts=8, n_shared_experts=1, n_activated_experts=2, n_expert_groups=2, n_limited_groups=1,
      score_func="sigmoid", route_scale=2.5, q_lora_rank=256, kv_lora_rank=128, qk_nope_head_dim=64,
      qk_rope_head_dim=32, v_head_dim=64, max_seq_len=512, rope_theta=10000.0, runner_type=Default, *,
      moe_type="sparse_ep", moe_axis_name=None, use_tp=False)
  - DeepSeek(config)
  - calculate_flops_per_token(config, seq_len)
ttml.models.deepseek.DeepSeek:
  - get_moe_layers(self)
ttml.models.deepseek.mla:
  - MultiHeadLatentAttention(config, rope_params)
ttml.models.deepseek.moe:
  - MoE(config)
  - update_expert_biases(layers, /)
ttml.models.deepseek.moe.MoE:
  - compute_routing(self, x, /)
  - update_expert_bias(self, coeff=0.001)
  - read_activation_probabilities(self)
ttml.models.deepseek.moe_sparse_ep:
  - SparseMoEEP(config, *, axis_name=None)
ttml.models.deepseek.transformer:
  - DeepSeekBlock(layer_id, config, rope_params)
  - DeepSeekMLP(dim, inter_dim, /)
ttml.models.deepseek.autograd_ops:
  - autograd_slice(tensor, start, end)
  - autograd_concat(tensors, dim)
  - autograd_split(tensor, sizes, dim)
  - autograd_sigmoid(tensor)
  - autograd_softmax(tensor)
  - split_heads(tensor, num_heads, /)
ttml.models.deepseek.flops:
  - calculate_flops_per_token(config, seq_len)
ttml.models.distributed.gpt2:
  - create_gpt2_model(config)
ttml.models.distributed.llama:
  - create_llama_model(config)
ttml.models.distributed.pipeline_parallel.llama:
  - PipelineParallelConfig
  - create_llama_model(config, pipeline_parallel_config, is_tensor_parallel=False)
ttml.models.gpt2:
  - GPT2TransformerConfig()
  - create_gpt2_model(config)
ttml.models.mlp:
  - MultiLayerPerceptronParameters
  - create_mlp_model(config)
ttml.models.mlp.MultiLayerPerceptronParameters:
  - create(input_features, hidden_features, output_features)

ttml.common.utils:
  - set_seed(seed=42)
  - round_up_to_tile(value, tile=32)
  - no_grad
  - build_causal_mask(T, device=False)
  - initialize_device(yaml_config)
  - create_optimizer(model, yaml_config)
  - build_logits_mask(vocab_size, padded_vocab_size, dtype=BFLOAT16)
  - get_loss_over_devices(loss)
  - summary(model)
  - build_mesh(device_config)
  - get_tt_metal_runtime_root()
  - get_available_device_memory_in_bytes()
  - PerformanceMeter(cfg, window_size=10)
ttml.common.config:
  - load_config(path, configs_root=None)
  - TrainingConfig(yaml_config, /)
  - DeviceConfig(yaml_config, /)
  - TransformerConfig(yaml_config, /)
  - SchedulerConfig
  - SpeedrunSchedulerConfig
  - MultiHostConfig
  - get_training_config
  - get_model_config
  - get_device_config
  - get_multihost_config
  - yaml_deep_update
ttml.common.data:
  - CharTokenizer(text, add_padding_token=True, add_begin_end_tokens=True)
  - get_batch(split_ids, seq_len, batch_size)
  - build_causal_mask(T, device=False)
  - load_shakespeare_text()
  - prepare_data(yaml_config)
ttml.common.data.CharTokenizer:
  - vocab_size
  - encode(self, text, /)
  - decode(self, ids, /)
ttml.common.model_factory:
  - TransformerModelFactory(yaml_config)
ttml.common.muon_optimizer:
  - DEFAULT_ADAMW_MODULES
  - MuonWithAdamW(config, params)
  - register()
ttml.common.muon_optimizer.MuonWithAdamW:
  - get_steps(self)
  - muon_optimizer(self)
  - adamw_optimizer(self)
  - get_adamw_lr(self)
  - set_adamw_lr(self, lr)
  - print_param_groups(self)
ttml.common.profiler_utils:
  - profiler_marker(x, name, dump_results=False)
  - profiler_marker_start
  - profiler_marker_end
ttml.common.trainer:
  - get_batch_ttml(ids, seq_len, batch_size, use_ddp=False)
  - train(cfg, model, optim, train_ids, use_ddp=False, use_tp=False)
ttml.common.performance:
  - get_device_peak_tflops_bf16()
  - get_available_device_memory_in_bytes()
  - PerformanceMeter(cfg, window_size=10)
ttml.common.schedulers:
  - CosineAnnealingScheduler(optimizer, T_max, eta_min=0.0)
  - StepScheduler(optimizer, step_size, gamma=0.1)
  - LinearScheduler(optimizer, start_factor, end_factor, total_steps)
  - LambdaScheduler(optimizer, lr_lambda)
  - SequentialScheduler(optimizer, schedulers, milestones)
  - SpeedrunScheduler(cfg)
  - OptimParamSetter(optim)
  - linear_warmup_lambda
ttml.checkpointing:
  - save_checkpoint(path, *, header=..., model_params=..., optimizer=..., display_progress=False)
  - load_checkpoint(path, *, model_params=..., optimizer=..., display_progress=False)
  - read_header(path)
ttml.datasets:
  - Batch(input_ids, labels, loss_mask)
  - InMemoryDataloader(dataset, collate_fn, batch_size, shuffle=False, drop_last=True, *, seed=...)
  - TTMLDataloader
  - sft_collate_fn(examples, max_seq_len, pad_token_id)
  - causal_lm_collate_fn
ttml.datasets.InMemoryDataloader:
  - get_state_dict(self)
  - set_state_dict(self, state, /)
ttml.datasets.dataloader:
  - Batch
  - TTMLDataloader
ttml.datasets.hf_dataloader:
  - InMemoryDataloader
  - sft_collate_fn
ttml.trainers:
  - SFTConfig(*, max_steps=1000, gradient_accumulation_steps=1, eval_interval=200, save_interval=500,
      checkpoint_dir="checkpoints", seed=None, max_seq_len=1024, learning_rate=2e-5, warmup_steps=0, max_grad_norm=0.0,
      log_interval=1, gradient_checkpointing=False, checkpoint_prefix="", disable_progress_bar=False, enable_fsdp=False,
      fsdp_reshard_after_forward=True)
  - SFTTrainer(model, train_dataloader, eval_dataloader, config, optimizer=None, peft_config=None, lr_schedule=None,
      callbacks=None, compute_loss_func=None, loss_composer=None, attention_mask=None, checkpoint_saver=None,
      checkpoint_loader=None, *, lr_lambda=None, precision=None)
  - TrainerCallback
  - LoraConfig
  - GRPOCompleter
  - GRPOConfig
  - GRPOTrainer(completer, dataset, config, reward_func, optimizer_dict, callbacks=None, model_source=None)
  - get_grpo_config(yaml_config, output_dir="")
ttml.trainers.callback:
  - TrainerCallback
ttml.trainers.sft_trainer:
  - SFTConfig
  - SFTTrainer
ttml.trainers.grpo_trainer:
  - GRPOCompleter
  - GRPOConfig
  - GRPOTrainer
  - get_grpo_config

# ttml.device stands in for ttnn.
ttnn:
  - Tensor
  - Shape
  - Layout
  - DataType
  - BufferType
  - GeluVariant
  - MathFidelity
  - MemoryConfig
  - DRAM_MEMORY_CONFIG
  - L1_MEMORY_CONFIG
  - ROW_MAJOR_LAYOUT
  - TILE_LAYOUT
  - PlacementShard
  - bfloat16
  - bfloat8_b
  - bfloat4_b
  - float32
  - int32
  - uint32
  - uint16
  - uint8
  - MeshMapperConfig
  - PlacementReplicate
  - CppTensorToMesh
  - CoreGrid
  - StorageType
  - ReplicateTensorToMesh
  - ShardTensorToMesh
  - ConcatMeshToTensor
  - MeshShape
  - MeshComposerConfig
  - TensorTopology
  - create_mesh_mapper
  - create_mesh_composer
  - get_device_tensors
  - replicate_tensor_to_mesh_mapper
  - shard_tensor_to_mesh_mapper
  - concat_mesh_to_tensor_composer
  - synchronize_device
  - from_torch
  - to_torch
  - to_device
  - from_device
  - record_event
  - distributed_context_barrier
  - event_synchronize
  - permute
  - roll
  - squeeze
  - unsqueeze
  - unsqueeze_to_4D
  - arange
  - embedding
  - gather
  - clone
  - tilize
  - tilize_with_zero_padding
  - untilize
  - full
  - zeros
  - ones
  - empty
  - zeros_like
  - ones_like
  - split
  - scatter
  - repeat
  - repeat_interleave
  - abs
  - neg
  - sign
  - exp
  - log
  - sqrt
  - rsqrt
  - reciprocal
  - sin
  - cos
  - tanh
  - sigmoid
  - relu
  - silu
  - gelu
  - pow
  - maximum
  - minimum
  - eq
  - ne
  - le
  - gt
  - mean
  - max
  - min
  - sub
  - mul
  - div
  - clamp
  - softmax
  - moreh_softmax_backward
  - divide
  - add
  - subtract
  - multiply
  - lt
  - ge
  - where
  - linear
  - matmul
  - sum
  - argmax
  - topk
  - concat
  - reshape
  - slice
  - pad
  - transpose
  - typecast
  - to_layout
  - to_memory_config
  - full_like
  - from_buffer
  - deallocate
  - get_num_devices
  - get_arch_name
ttnn.device:
  - is_blackhole
  - is_wormhole_b0
  - get_memory_view
ttnn.experimental:
  - create_qkv_heads
  - nlp_create_qkv_heads
  - nlp_concat_heads
ttnn.distributed:
  - get_num_devices
ttnn.Tensor:
  - shape
  - padded_shape
  - dtype
  - layout
  - get_layout(self)
  - logical_volume(self)
  - memory_config(self)
  - item(self)
  - device(self)
  - storage_type(self)
  - cpu(self, blocking=True)
  - deallocate(self, force=False)
  - to_numpy(self, mesh_composer=None)
  - tensor_topology(self)
  - update_tensor_topology
  - __add__
  - __radd__
  - __sub__
  - __rsub__
  - __mul__
  - __rmul__
  - __truediv__
  - __rtruediv__
  - __neg__
