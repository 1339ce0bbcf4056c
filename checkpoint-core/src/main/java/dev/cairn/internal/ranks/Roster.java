package dev.cairn.internal.ranks;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Ranks;
import dev.cairn.StaleWriterException;
import dev.cairn.internal.store.Claim;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.store.Tickets;
import java.io.IOException;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;

/**
 * Which process stands for each rank in one start of a run.
 *
 * <p>A launch has no identity of its own: a requeued Slurm job even keeps its id. So each process
 * takes the next ticket of its rank, and applies with it to the highest claim, again whenever a
 * higher one appears. The chief admits each rank's highest ticket, and a process that is still
 * waiting when its rank's next ticket is taken gives up.
 */
record Roster(Mailbox mailbox, Map<Integer, Long> tickets) {
  private static final String ADMITTED = "roster";
  private static final Pattern APPLICATION =
      Pattern.compile("apply-([0-9]{1,9})-of-([0-9]{1,9})-([0-9]{1,18})");

  static Tickets ticketsOf(OpenStore store, String run, int rank) {
    return new Tickets(store, Mailbox.parent(run) + "rank-" + rank + "/");
  }

  /** Waits, as the chief, until every other rank has applied. */
  static Roster admit(Mailbox mailbox, int worldSize, PollDeadline deadline) throws IOException {
    mailbox.openInbox();
    while (true) {
      Set<String> names = mailbox.inbox();
      Map<Integer, Long> tickets = applicants(names, worldSize);
      List<Integer> missing =
          IntStream.range(1, worldSize).filter(rank -> !tickets.containsKey(rank)).boxed().toList();
      if (missing.isEmpty()) {
        mailbox.post(
            ADMITTED,
            IntStream.range(0, worldSize)
                .mapToObj(rank -> bytes(tickets.getOrDefault(rank, 0L)))
                .toList());
        mailbox.remove(
            names.stream()
                .filter(APPLICATION.asMatchPredicate())
                .map(name -> Mailbox.INBOX + name)
                .toList());
        mailbox.store().tidy(Mailbox.parent(mailbox.run()), mailbox::removeEarlierStarts);
        return new Roster(mailbox, tickets);
      }
      mailbox.checkCurrent();
      if (!deadline.pause()) {
        throw deadline.timedOut(missing, "in " + mailbox);
      }
    }
  }

  /** Waits, as another rank, until a chief has admitted this ticket. */
  static Roster join(OpenStore store, String run, Ranks ranks, long ticket, PollDeadline deadline)
      throws IOException {
    Tickets own = ticketsOf(store, run, ranks.rank());
    Mailbox mailbox = new Mailbox(store, run, 0);
    do {
      long start = Claim.tickets(store, run).highest();
      if (own.highest() > ticket) {
        throw new StaleWriterException(
            "Rank %s of %s was started again, so this process must stop"
                .formatted(ranks.rank(), mailbox));
      } else if (start > mailbox.start()) {
        mailbox = new Mailbox(store, run, start);
        mailbox.post(
            Mailbox.INBOX + "apply-" + ranks.rank() + "-of-" + ranks.worldSize() + "-" + ticket,
            List.of());
      }
      List<byte[]> admitted =
          mailbox.names().contains(ADMITTED) ? mailbox.read(ADMITTED).orElse(List.of()) : List.of();
      if (admitted.size() > ranks.rank()
          && Arrays.equals(admitted.get(ranks.rank()), bytes(ticket))) {

        return new Roster(mailbox, Map.of());
      }
    } while (deadline.pause());
    throw deadline.timedOut(List.of(0), "to open " + mailbox + " and meet " + ranks);
  }

  /** Returns one of these ranks for which a newer process than the admitted one has applied. */
  Optional<Integer> restarted(List<Integer> ranks, Set<String> names) {
    Map<Integer, Long> newest = applicants(names, tickets.size() + 1);
    return ranks.stream()
        .filter(rank -> newest.getOrDefault(rank, 0L) > tickets.getOrDefault(rank, 0L))
        .findFirst();
  }

  private static Map<Integer, Long> applicants(Set<String> names, int worldSize) {
    Map<Integer, Long> tickets = new HashMap<>();
    for (String name : names) {
      Matcher parts = APPLICATION.matcher(name);
      if (parts.matches() && Integer.parseInt(parts.group(2)) == worldSize) {
        tickets.merge(Integer.valueOf(parts.group(1)), Long.valueOf(parts.group(3)), Math::max);
      }
    }
    return tickets;
  }

  private static byte[] bytes(long ticket) {
    return Long.toString(ticket).getBytes(UTF_8);
  }
}
