/** Verified reads of a committed checkpoint. */
@NullMarked
package dev.cairn.internal.read;

import org.jspecify.annotations.NullMarked;
