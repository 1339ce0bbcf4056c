/** The inside of {@code checkpoint-tensors}. It is no API, and may change in any release. */
@NullMarked
package dev.cairn.tensors.internal;

import org.jspecify.annotations.NullMarked;
