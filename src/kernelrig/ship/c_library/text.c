/* The text of a thread's last error or explanation. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "library.h"

static _Thread_local char kr_thread_text[4096];

KR_FUNCTION const char *kr_text(void)
{
    return kr_thread_text;
}

KR_FUNCTION void kr_add_text(const char *format, ...)
{
    const size_t length = strlen(kr_thread_text);
    va_list values;
    va_start(values, format);
    vsnprintf(kr_thread_text + length, sizeof kr_thread_text - length, format, values);
    va_end(values);
}

KR_FUNCTION kr_status kr_say(kr_status status, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(kr_thread_text, sizeof kr_thread_text, format, values);
    va_end(values);
    return status;
}
