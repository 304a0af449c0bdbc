/* Text generation: chat formats, sampling, and a generator that runs a language model. The rules of pumice.h hold here
 * too. A sampler or a generator serves one thread at a time, and a generator is released before its model. */
#ifndef PUMICE_TEXT_H
#define PUMICE_TEXT_H

#include "pumice_image.h"
#include "pumice_tokenizer.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pm_sampler pm_sampler;
typedef struct pm_generator pm_generator;

/* ---- Chat formats ---- */

typedef struct pm_message {
  const char *role; /* "system", "user" or "assistant" */
  const char *content;
} pm_message;

/* Writes the prompt that asks for the assistant's next turn. `format` is JSON: the member "chat" of a model's asset
 * "task". As with snprintf, `text` gets what fits and a zero, and `out_bytes` the whole length without the zero. */
PM_API pm_status pm_chat_format(const char *format, const pm_message *messages, int message_count, char *text,
                                size_t capacity, size_t *out_bytes);

/* ---- Sampling ---- */

/* The settings apply in this order, and mean what they do in transformers. */
typedef struct pm_sampling {
  size_t size;
  double repetition_penalty; /* for tokens that the prompt or the answer holds; 0 and 1 are none */
  double temperature;        /* 0 takes the likeliest token, and the rest then doesn't count */
  int top_k;                 /* keeps this many tokens, and those that tie with the last; 0 keeps all */
  double top_p;              /* keeps the fewest tokens that have this much probability; 0 and 1 keep all */
  uint64_t seed;             /* equal seeds and logits give equal tokens on every platform */
} pm_sampling;

/* A sampler for `logit_count` logits. It is greedy until pm_sampler_start. `allocator` may be NULL. */
PM_API pm_status pm_sampler_create(const pm_allocator *allocator, int32_t logit_count, pm_sampler **out_sampler);
PM_API void pm_sampler_release(pm_sampler *sampler);
/* Begins a sequence. The prompt counts for the repetition penalty, and may be empty. */
PM_API pm_status pm_sampler_start(pm_sampler *sampler, const pm_sampling *sampling, const int32_t *prompt,
                                  size_t prompt_count);
/* Chooses the next token, and adds it to the sequence. A logit of minus infinity bars its token. NaN is
 * PM_ERROR_INPUT. */
PM_API pm_status pm_sampler_choose(pm_sampler *sampler, const float *logits, int32_t *out_token);
/* The chance of each token in that choice, without making it. */
PM_API pm_status pm_sampler_probabilities(pm_sampler *sampler, const float *logits, float *out_probabilities);

/* ---- Generators ---- */

/* A file from `pumice export` needs none of these. */
typedef struct pm_generator_options {
  size_t size;
  /* A tokenizer.json to use in place of the model's. If the model names no stop tokens, they are read from the
   * generation_config.json, config.json or tokenizer_config.json beside it. One with under half as many tokens as the
   * model has logits is PM_ERROR_INPUT. */
  const char *tokenizer_path;
  const char *method;
  int capacity; /* positions in the cache; 0 takes the model's, or else judges by the shapes of its state */
  /* Of the same model, to run in; NULL makes one. Call pm_generator_forget after anything else has changed its state.
   */
  pm_context *context;
  bool no_snapshots; /* may save a call of the model for each prompt, where prompts won't share their beginnings */
} pm_generator_options;

/* A generator keeps its cache from one prompt to the next, and computes only what follows their common beginning. */
PM_API pm_status pm_generator_create(const pm_model *model, const pm_generator_options *options,
                                     pm_generator **out_generator);
PM_API void pm_generator_release(pm_generator *generator);
/* Drops the cache, so that the next prompt is computed whole. It ends a generation in progress. */
PM_API void pm_generator_forget(pm_generator *generator);

typedef struct pm_generator_info {
  size_t size;
  const pm_tokenizer *tokenizer; /* or NULL: prompts must then be token ids, and there is no text */
  int capacity;                  /* for the prompt and the answer together */
  int logit_count;
  bool has_chat_format;
  const char *image_mention; /* what stands for an image in a message, such as "<image>"; NULL if it takes none */
} pm_generator_info;

PM_API pm_status pm_generator_describe(const pm_generator *generator, pm_generator_info *out_info);

/* The prompt is one of `text`, `messages` and `tokens`. Nothing needs to outlive the call that takes the request. */
typedef struct pm_request {
  size_t size;
  const char *text; /* continued as it is, with the special tokens that the tokenizer adds */
  const pm_message *messages;
  int message_count;
  const int32_t *tokens;
  int token_count;
  int max_tokens;                  /* 0 is until the context is full */
  const pm_sampling *sampling;     /* NULL is greedy */
  const char *const *stop_strings; /* the text ends before the first of these */
  int stop_string_count;
  bool ignore_stop_tokens; /* go on past the model's own ends of text */

  /* For pm_generate. `on_token` gets each token with the text that is newly settled: whole characters, perhaps none,
   * and never part of a stop string. It returns false to stop. */
  bool (*on_token)(void *user, int32_t token, const char *text, size_t bytes);
  void *user;
  pm_cancel cancel; /* polled between calls of the model */

  /* For a vision-language model. A text or the messages hold "<image>" where each image goes. If they hold none, the
   * images go before the text, or before that of the last message. Tokens are those that the model's processor gives.
   */
  const pm_image *const *images;
  int image_count;
  /* The length of each message's content, for contents that hold zero bytes, as an answer can. It may be NULL. */
  const size_t *content_bytes;
} pm_request;

typedef enum pm_stop_reason {
  PM_STOP_NONE = 0, /* still going */
  PM_STOP_TOKEN = 1,
  PM_STOP_STRING = 2,
  PM_STOP_MAX_TOKENS = 3,
  PM_STOP_CONTEXT_FULL = 4,
  PM_STOP_CANCELLED = 5
} pm_stop_reason;

/* "stop_token", "stop_string", "max_tokens", "context_full" or "cancelled", or else NULL. */
PM_API const char *pm_stop_reason_name(pm_stop_reason reason);

/* The answer so far. What it points to lasts until the generator's next call. Times leave out the caller's own. */
typedef struct pm_generation {
  size_t size;
  pm_stop_reason stop_reason;
  const char *text; /* with a zero after it, and without special tokens */
  size_t text_bytes;
  const int32_t *tokens; /* the one that stopped the answer included */
  int token_count;
  int prompt_token_count;
  int reused_token_count;                                     /* those of the prompt that the cache already held */
  double first_token_ms;                                      /* from the request to the first token */
  double prefill_ms;                                          /* the part of that which ran the model */
  double decode_ms;                                           /* for all later tokens */
  double prefill_tokens_per_second, decode_tokens_per_second; /* 0 until there is something to measure */
  double image_ms;                                            /* the part of prefill_ms that encoded images */
} pm_generation;

/* Generates to the end. Stopping by `on_token` is no failure. After PM_ERROR_CANCELLED, the generation has what was
 * made by then. Both keep the cache. A prompt that leaves no room for an answer is
 * PM_ERROR_INPUT. `out_generation` may be NULL. */
PM_API pm_status pm_generate(pm_generator *generator, const pm_request *request, pm_generation *out_generation);

/* The same in steps, for callers with a loop of their own. A step is one call of the model, and adds one token unless
 * some of the prompt remains. Step until there is a reason to stop, or give up at any point. */
PM_API pm_status pm_generator_start(pm_generator *generator, const pm_request *request);
PM_API pm_status pm_generator_step(pm_generator *generator, pm_generation *out_generation);

#ifdef __cplusplus
}
#endif
#endif
