/** Buffers, local directories and progress. */
@NullMarked
package dev.cairn.internal.io;

import org.jspecify.annotations.NullMarked;
