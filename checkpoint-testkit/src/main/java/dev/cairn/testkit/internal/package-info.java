/** The cases of the contract, by subject. */
@NullMarked
package dev.cairn.testkit.internal;

import org.jspecify.annotations.NullMarked;
