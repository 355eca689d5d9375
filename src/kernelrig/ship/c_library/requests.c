/* What each public function does with a call, and the words for its outcome. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "library.h"

enum { KR_REASONS_SHOWN = 6 };

typedef struct {
    kr_call call;
    const kr_entry *entry;
    const kr_gpu *gpu;
    kr_loaded_op *op;
} kr_outcome;

static void kr_add_numbers(const char *label, const int64_t *numbers, int count)
{
    kr_add_text(" %s (", label);
    for (int index = 0; index < count && index < KR_MAX_CALLERS_RANK; index++)
        kr_add_text("%s%" PRId64, index ? ", " : "", numbers[index]);
    kr_add_text(")");
}

static kr_status kr_refuse_arguments(const kr_outcome *outcome)
{
    const kr_call *call = &outcome->call;
    kr_say(KR_BAD_ARGUMENT, "%s: %s", KR_TEXT(outcome->entry->name), call->misfit_reason);
    if (call->misfit && kr_is_given(call, call->misfit)) {
        const kr_tensor *tensor = &call->tensors[call->misfit->slot];
        kr_add_text(", got%s DLPack type %u with %u bits,", tensor->data ? "" : " no memory,",
                    tensor->dtype & 0xFF, tensor->dtype >> 8 & 0xFF);
        kr_add_numbers("shape", tensor->shape, tensor->ndim);
        if (tensor->strides)
            kr_add_numbers("and strides", tensor->strides, tensor->ndim);
    }
    return KR_BAD_ARGUMENT;
}

/* As in "m=16,T=float16". */
static void kr_add_values(const kr_outcome *outcome)
{
    const char *separator = "";
    KR_FOR_EACH(kr_symbol, symbol, outcome->entry->symbols) {
        const int64_t value = outcome->call.registers[symbol->value].integer;
        const char *text = NULL;
        KR_FOR_EACH(kr_spelling, spelling, symbol->spellings)
            if (spelling->code == value)
                text = KR_TEXT(spelling->text);
        kr_add_text("%s%s=", separator, KR_TEXT(symbol->name));
        if (text || (symbol->spellings.count && value > UINT16_MAX)) /* not a number: a type */
            kr_add_text("%s", text ? text : "another");
        else
            kr_add_text("%" PRId64, value);
        separator = ",";
    }
}

static kr_status kr_refuse_call(kr_outcome *outcome)
{
    kr_call *call = &outcome->call;
    const kr_entry *entry = outcome->entry;
    const char *name = KR_TEXT(entry->name), *reasons[KR_REASONS_SHOWN];
    const kr_variant *variants[KR_REASONS_SHOWN];
    int64_t row = kr_next_row(call, -1);
    if (!outcome->op->has_code)
        return kr_say(KR_NO_VARIANT, "%s has no code for %s:%d (%s); it has: %s", name,
                      kr_vendor_names[outcome->gpu->vendor], outcome->gpu->index,
                      outcome->gpu->architecture, KR_TEXT(entry->architectures));
    kr_say(KR_NO_VARIANT, row < 0 ? "%s was not tuned for " : "%s has no variant for ", name);
    kr_add_values(outcome);
    if (row < 0)
        kr_add_text("; it was for: %s", KR_TEXT(entry->tuned_statics));
    else
        kr_add_text(": tune it for that, or change the call to suit one of these.");
    for (int shown = 0; row >= 0 && shown < KR_REASONS_SHOWN; row = kr_next_row(call, row)) {
        bool is_new = true, is_by_plan;
        variants[shown] = kr_variant_of(call, kr_row_at(call, row));
        reasons[shown] = kr_refusal(call, row, &is_by_plan);
        for (int earlier = 0; earlier < shown; earlier++)
            is_new &= variants[earlier] != variants[shown] || reasons[earlier] != reasons[shown];
        if (is_new && reasons[shown]) {
            kr_add_text("\n  %s: %s", KR_TEXT(variants[shown]->name), reasons[shown]);
            shown++;
        }
    }
    return KR_NO_VARIANT;
}

static kr_status kr_read_named(const kr_request *request, kr_outcome *outcome)
{
    const kr_entry *entry = outcome->entry;
    const kr_register *targets = KR_ITEMS(kr_register, outcome->op->selector.op->named);
    for (const kr_named_value *named = request->named; named->symbol >= 0; named++) {
        const kr_symbol *symbol = KR_ITEMS(kr_symbol, entry->symbols) + named->symbol;
        int64_t value = named->number;
        KR_FOR_EACH(kr_spelling, spelling, symbol->spellings)
            if (named->text && !strcmp(named->text, KR_TEXT(spelling->text)))
                value = spelling->code;
        if (named->text && value == KR_UNDEFINED)
            return kr_say(KR_BAD_ARGUMENT, "%s: %s cannot be \"%s\"", KR_TEXT(entry->name),
                          KR_TEXT(symbol->name), named->text);
        request->registers[targets[named->symbol]].integer = value;
    }
    return KR_OK;
}

/* In a query, an array that has no memory yet stands for one that is fresh from the allocator. */
static inline kr_status kr_read_arrays(const kr_request *request, kr_outcome *outcome,
                                       bool is_query, const kr_tensor **first)
{
    const char *name = KR_TEXT(outcome->entry->name);
    const void *const *given = request->tensors;
    kr_call *call = &outcome->call;
    call->given = 0;
    KR_FOR_EACH(kr_array, array, KR_ITEMS(kr_op, outcome->entry->op)->arrays) {
        kr_tensor *tensor = &call->tensors[array->slot];
        if (!*given && !array->is_optional)
            return kr_say(KR_BAD_ARGUMENT, "%s: %s, got NULL", name, KR_TEXT(array->expectation));
        if (!*given++)
            continue;
        memcpy(tensor, given[-1], sizeof *tensor);
        call->given |= UINT64_C(1) << array->slot;
        if (tensor->ndim > 0 && !tensor->shape)
            return kr_say(KR_BAD_ARGUMENT, "%s: %s, got no shape", name,
                          KR_TEXT(array->expectation));
        if (!tensor->data && is_query)
            tensor->data = (uint64_t)(array->slot + 1) << 56;
        if (tensor->data)
            tensor->data += tensor->byte_offset;
        if (!*first)
            *first = tensor;
        if (kr_vendor_of(tensor->device_type) != kr_vendor_of((*first)->device_type) ||
            tensor->device_id != (*first)->device_id)
            return kr_say(KR_BAD_ARGUMENT, "%s: its arrays are not all on one device", name);
    }
    return KR_OK;
}

static inline kr_status kr_choose(const kr_request *request, kr_outcome *outcome, bool is_query)
{
    const kr_scalar_value *value = request->scalars;
    const kr_tensor *first = NULL; /* every op writes an array, which is never optional */
    kr_loaded_library *on = NULL;
    kr_call *call = &outcome->call;
    kr_status status;
    outcome->entry = KR_ITEMS(kr_entry, *request->library->entries) + request->entry;
    if ((status = kr_read_arrays(request, outcome, is_query, &first)) ||
        (status = kr_load(request->library, first->device_type, first->device_id, &on)))
        return status;
    outcome->gpu = &on->gpu;
    outcome->op = &on->ops[request->entry];
    kr_begin(call, &outcome->op->selector, request->registers);
    KR_FOR_EACH(kr_scalar, scalar, call->selector->op->scalars) {
        call->registers[scalar->bits].integer = value->bits;
        call->registers[scalar->real].real = value++->real;
    }
    if ((status = kr_read_named(request, outcome)))
        return status;
    const kr_selection selection = kr_resolve(call);
    if (selection == KR_MISFIT)
        return kr_refuse_arguments(outcome);
    return selection == KR_CHOSEN ? KR_OK : kr_refuse_call(outcome);
}

static const char *kr_doubt_text(int doubt)
{
    if (doubt == KR_UNTRIED_SIZE)
        return "its variant has never run on an array this large, where a 32-bit index overflows "
               "silently: tune the op at such a size and ship it again";
    if (doubt == KR_UNTRIED_IN_PLACE)
        return "its variant was not probed, and may not be able to write in place of an input";
    return "an array that it writes may overlap another, which was never validated: give it memory "
           "of its own, unless the kernel is known to allow this";
}

static void kr_warn_once(const kr_outcome *outcome, int doubts)
{
    if (doubts & ~atomic_load_explicit(&outcome->op->warned, memory_order_relaxed))
        for (doubts &= ~atomic_fetch_or(&outcome->op->warned, doubts); doubts; doubts &= doubts - 1)
            fprintf(stderr, "warning: %s: %s\n", KR_TEXT(outcome->entry->name),
                    kr_doubt_text(doubts & -doubts));
}

KR_FUNCTION kr_status kr_serve(const kr_request *request, void *workspace, size_t workspace_nbytes,
                               void *stream)
{
    kr_outcome outcome;
    kr_call *call = &outcome.call;
    const uint64_t address = (uintptr_t)workspace;
    const char *failure = NULL;
    const kr_status status = kr_choose(request, &outcome, false);
    if (status)
        return status;
    const uint64_t needed = (uint64_t)call->workspace_nbytes;
    const bool is_aligned = address && !(address & ((uint64_t)call->workspace_alignment - 1));
    if (needed && (workspace_nbytes < needed || !is_aligned))
        return kr_say(KR_BAD_ARGUMENT,
                      "%s: the workspace must be %" PRId64 " bytes aligned to %" PRId64
                      ", got %zu at %#" PRIx64,
                      KR_TEXT(outcome.entry->name), call->workspace_nbytes,
                      call->workspace_alignment, workspace_nbytes, address);
    kr_warn_once(&outcome, kr_doubts(call));
    call->tensors[call->selector->op->workspace_slot].data = address;
    return kr_check(outcome.gpu, kr_run(call, stream, &failure), "launch");
}

KR_FUNCTION kr_status kr_measure_workspace(const kr_request *request, size_t *nbytes)
{
    kr_outcome outcome;
    if (!nbytes)
        return kr_say(KR_BAD_ARGUMENT, "the size of the workspace needs a place to go, got NULL");
    const kr_status status = kr_choose(request, &outcome, true);
    *nbytes = status ? 0 : (size_t)outcome.call.workspace_nbytes;
    return status;
}

KR_FUNCTION const char *kr_explain(const kr_request *request)
{
    kr_outcome outcome;
    const kr_call *call = &outcome.call;
    if (kr_choose(request, &outcome, true))
        return kr_text();
    const kr_origin *origin = KR_ITEMS(kr_origin, outcome.entry->origins) + call->row;
    const kr_interval *interval = KR_ITEMS(kr_interval, kr_row_at(call, call->row)->intervals);
    const int64_t *tuned = KR_ITEMS(int64_t, origin->sizes);
    bool is_exact = true, is_in_range = true;
    KR_FOR_EACH(kr_register, size, call->selector->op->sizes) {
        const int64_t value = call->registers[*size].integer;
        is_exact &= value == *tuned++;
        is_in_range &= interval->first <= value && value <= interval->last;
        interval++;
    }
    const kr_list *text =
        is_exact ? &origin->exact : is_in_range ? &origin->in_range : &origin->nearest;
    kr_say(KR_OK, "%s", KR_TEXT(*text));
    for (int doubts = kr_doubts(call); doubts; doubts &= doubts - 1)
        kr_add_text("; %s", kr_doubt_text(doubts & -doubts));
    return kr_text();
}
