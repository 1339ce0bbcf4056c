/** Captures and restores what training needs to go on: model, optimizer, position and user data. */
@NullMarked
package dev.cairn.djl.internal.state;

import org.jspecify.annotations.NullMarked;
