/** The names and bytes of what is stored, as docs/reference/format.md specifies them. No I/O. */
@NullMarked
package dev.cairn.internal.format;

import org.jspecify.annotations.NullMarked;
