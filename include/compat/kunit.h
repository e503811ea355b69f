/* SPDX-License-Identifier: GPL-2.0 */
#ifndef _COMPAT_KUNIT_H
#define _COMPAT_KUNIT_H

#include <linux/export.h>

/* EXPORT_SYMBOL_IF_KUNIT() without its namespace, whose import is spelled differently in 6.12. */
#if IS_ENABLED(CONFIG_KUNIT)
#define EXPORT_SYMBOL_FOR_TESTS(symbol) EXPORT_SYMBOL_GPL(symbol)
#else
#define EXPORT_SYMBOL_FOR_TESTS(...)
#endif

#endif
