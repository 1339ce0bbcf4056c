package dev.cairn.internal.retention;

/**
 * Why a checkpoint stays, and how much of it.
 *
 * @param slim whether its optimizer's state may go
 */
public record Keep(String reason, boolean slim) {
  public static Keep whole(String reason) {
    return new Keep(reason, false);
  }

  /** Gives both reasons. */
  Keep and(Keep other) {
    return new Keep(reason + "; " + other.reason, slim && other.slim);
  }

  /** Gives the first reason, unless only the other keeps the checkpoint whole. */
  Keep or(Keep other) {
    return slim && !other.slim ? other : this;
  }
}
