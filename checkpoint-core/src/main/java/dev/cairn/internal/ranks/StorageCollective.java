package dev.cairn.internal.ranks;

import dev.cairn.Collective;
import dev.cairn.Ranks;
import dev.cairn.StaleWriterException;
import dev.cairn.internal.store.Attempt;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Tickets;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Predicate;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * An all-gather through the store. In each round every other rank leaves its value, and the chief
 * publishes them all. The first call also settles the {@link Roster}.
 */
public final class StorageCollective implements Collective {
  private static final String GIVEN_UP = "-given-up";
  private static final String DISBANDED = "disbanded";

  private final OpenStore store;
  private final String run;
  private final Ranks ranks;
  private final @Nullable Claim claim;
  private final Duration timeout;
  private volatile @Nullable Roster roster;
  private long ticket;
  private long round;

  public StorageCollective(
      OpenStore store, String run, Ranks ranks, @Nullable Claim claim, Duration timeout) {
    this.store = store;
    this.run = run;
    this.ranks = ranks;
    this.claim = claim;
    this.timeout = timeout;
    if (!ranks.isChief()) {
      // Now, so that the tickets are in the order of the launches. A rank that never gathers needs
      // none.
      store.tidy(Mailbox.parent(run), this::takeTicket);
    }
  }

  private long takeTicket() throws IOException {
    if (ticket == 0) {
      Tickets own = Roster.ticketsOf(store, run, ranks.rank());
      ticket = own.take(0, Attempt.NONE);
      store.tidy(own.prefix(), () -> store.blobs().delete(own.prefix() + (ticket - 1)));
    }
    return ticket;
  }

  /** Disbands the ranks, as the chief, if one of these has been started again. */
  void checkAlive(List<Integer> missing) throws IOException {
    Roster members = roster;
    if (members == null) {
      // They have only met through their script's collective.
      return;
    }
    Optional<Integer> restarted = members.restarted(missing, members.mailbox().inbox());
    if (restarted.isPresent()) {
      members.mailbox().post(DISBANDED, List.of());
      throw disbanded("Rank " + restarted.get(), members.mailbox());
    }
  }

  @Override
  public List<byte[]> allGather(byte[] value) throws IOException {
    return exchange(value, all -> all);
  }

  /** Runs a round whose answer the chief makes from all the values. */
  List<byte[]> exchange(byte[] value, UnaryOperator<List<byte[]>> answer) throws IOException {
    Roster members = roster;
    if (members == null) {
      PollDeadline deadline = new PollDeadline(timeout, ranks);
      members =
          claim != null
              ? Roster.admit(new Mailbox(store, run, claim.start()), ranks.worldSize(), deadline)
              : Roster.join(store, run, ranks, takeTicket(), deadline);
      roster = members;
    }
    // A call that fails uses up its round too, or the next one would take this one's answer.
    round++;
    List<byte[]> all =
        claim == null
            ? contribute(members.mailbox(), value)
            : collect(members.mailbox(), value, answer);
    if (all.isEmpty()) {
      throw new IOException(
          "The ranks of %s gave more than %s MiB in one gather, which is the limit through the store. Use a collective of your own"
              .formatted(members.mailbox(), Mailbox.MAX_BYTES >> 20));
    }
    return all;
  }

  private static String answer(long round) {
    return round + "-all";
  }

  private List<Integer> others(Predicate<Integer> which) {
    return IntStream.range(1, ranks.worldSize()).boxed().filter(which).toList();
  }

  /** Returns the answer, which is empty if the values are too large. */
  private List<byte[]> collect(Mailbox mailbox, byte[] own, UnaryOperator<List<byte[]>> answer)
      throws IOException {
    PollDeadline deadline = new PollDeadline(timeout, ranks);
    Map<Integer, List<byte[]>> values = new ConcurrentSkipListMap<>(Map.of(0, List.of(own)));
    AtomicLong bytes = new AtomicLong(own.length);
    Io.Task<Offer> take =
        offer -> {
          Optional<List<byte[]>> value =
              bytes.get() > Mailbox.MAX_BYTES ? Optional.of(List.of()) : offer.read(mailbox);
          value.ifPresent(
              found -> {
                bytes.addAndGet(found.isEmpty() ? Mailbox.MAX_BYTES + 1 : found.get(0).length);
                values.put(offer.rank(), found);
              });
        };
    List<Offer> offers;
    while (true) {
      offers = Offer.in(mailbox);
      store
          .workers()
          .forEachFile(
              offers.stream()
                  .filter(offer -> offer.round() == round && !values.containsKey(offer.rank()))
                  .toList(),
              offer -> 0,
              take);
      List<Integer> missing = others(rank -> !values.containsKey(rank));
      if (missing.isEmpty()) {
        break;
      }
      mailbox.checkCurrent();
      // A replacement may start while the old process still works on its last save.
      if (deadline.isGettingLong()) {
        checkAlive(missing);
      }
      if (!deadline.pause()) {
        // A rank that comes late must not wait here in turn, and so stay a round behind for ever.
        mailbox.post(round + GIVEN_UP, List.of());
        throw deadline.timedOut(missing, "in " + mailbox);
      }
    }
    List<byte[]> all =
        bytes.get() > Mailbox.MAX_BYTES
            ? List.of()
            : answer.apply(values.values().stream().map(value -> value.get(0)).toList());
    mailbox.post(answer(round), all);
    // Whoever has offered in this round is done with the answer to the last.
    mailbox.remove(
        Stream.concat(
                Stream.of(answer(round - 1)),
                offers.stream().filter(offer -> offer.round() <= round).map(Offer::name))
            .toList());
    return all;
  }

  private List<byte[]> contribute(Mailbox mailbox, byte[] value) throws IOException {
    // The chief may take the offer away before this returns, so only its answer counts.
    Offer.post(mailbox, round, ranks.rank(), value);
    PollDeadline deadline = new PollDeadline(timeout, ranks);
    deadline.letOthersCatchUp();
    while (true) {
      Set<String> names = mailbox.names();
      Optional<List<byte[]>> all =
          names.contains(answer(round)) ? mailbox.read(answer(round)) : Optional.empty();
      if (all.isPresent()) {
        return all.get();
      } else if (names.contains(DISBANDED)) {
        throw disbanded("Another rank", mailbox);
      } else if (deadline.isTimeForACloserLook()) {
        mailbox.checkCurrent();
      }
      if (names.contains(round + GIVEN_UP) || !deadline.pause()) {
        Set<Integer> offered =
            Offer.in(mailbox).stream()
                .filter(offer -> offer.round() == round)
                .map(Offer::rank)
                .collect(Collectors.toSet());
        List<Integer> missing = others(rank -> !offered.contains(rank));
        int otherwise = names.contains(round + GIVEN_UP) ? ranks.rank() : 0;
        throw deadline.timedOut(missing.isEmpty() ? List.of(otherwise) : missing, "in " + mailbox);
      }
    }
  }

  private static StaleWriterException disbanded(String who, Mailbox mailbox) {
    return new StaleWriterException(
        "%s of %s was started again, and its earlier process no longer answers. This process must stop, so that all ranks start again together"
            .formatted(who, mailbox));
  }
}
