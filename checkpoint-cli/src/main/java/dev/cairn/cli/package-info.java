/** The {@code cairn} command: a thin layer over the library's public calls. */
@NullMarked
package dev.cairn.cli;

import org.jspecify.annotations.NullMarked;
