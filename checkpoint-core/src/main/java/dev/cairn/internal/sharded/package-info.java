/** How the parts of a checkpoint that all ranks write reach the chief, through the store. */
@NullMarked
package dev.cairn.internal.sharded;

import org.jspecify.annotations.NullMarked;
