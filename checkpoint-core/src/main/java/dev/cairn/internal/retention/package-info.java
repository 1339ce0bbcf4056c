/** Chooses which checkpoints and which debris go. */
@NullMarked
package dev.cairn.internal.retention;

import org.jspecify.annotations.NullMarked;
