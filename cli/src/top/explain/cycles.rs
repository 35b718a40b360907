//! Finding cycles in a graph, in one pass and with no recursion.

#[derive(Clone, Copy)]
enum Mark {
    New,
    /// At this depth of the path that is being walked.
    OnPath(usize),
    Done,
}

/// Cycles that share no vertex, at least one for each strongly connected part that has any. `edges[from]` lists where
/// the edges of a vertex lead. A cycle is given as each of its vertices, with the place in that list of the edge taken.
pub fn find(edges: &[Vec<usize>]) -> Vec<Vec<(usize, usize)>> {
    let (mut marks, mut cycles) = (vec![Mark::New; edges.len()], Vec::new());
    // Each vertex of the path with how many of its edges were taken, and the depths that are in a cycle already.
    let (mut path, mut taken) = (Vec::<(usize, usize)>::new(), Vec::new());
    for root in 0..edges.len() {
        if let Mark::New = marks[root] {
            marks[root] = Mark::OnPath(0);
            path.push((root, 0));
        }
        while let Some((vertex, followed)) = path.last_mut() {
            let Some(&next) = edges[*vertex].get(*followed) else {
                marks[*vertex] = Mark::Done;
                path.pop();
                taken.pop_if(|depth| *depth == path.len());
                continue;
            };
            *followed += 1;
            match marks[next] {
                Mark::New => {
                    marks[next] = Mark::OnPath(path.len());
                    path.push((next, 0));
                }
                Mark::OnPath(depth) if taken.last().is_none_or(|&deepest| deepest < depth) => {
                    cycles.push(path[depth..].iter().map(|&(vertex, followed)| (vertex, followed - 1)).collect());
                    taken.extend(depth..path.len());
                }
                Mark::OnPath(_) | Mark::Done => {}
            }
        }
    }
    cycles
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_graph_of_four_vertices_gets_a_cycle_for_each_part_that_has_one() {
        const SIZE: usize = 4;
        for bits in 0..1_u32 << (SIZE * SIZE) {
            let mut reaches: [[bool; SIZE]; SIZE] =
                std::array::from_fn(|from| std::array::from_fn(|to| bits >> (from * SIZE + to) & 1 == 1));
            let edges = reaches.map(|row| (0..SIZE).filter(|&to| row[to]).collect::<Vec<_>>());
            for step in 0..SIZE.pow(3) {
                let (via, from, to) = (step / SIZE / SIZE, step / SIZE % SIZE, step % SIZE);
                reaches[from][to] |= reaches[from][via] && reaches[via][to];
            }
            let mut is_named = [false; SIZE];
            for cycle in find(&edges) {
                for (at, &(vertex, edge)) in cycle.iter().enumerate() {
                    assert_eq!(edges[vertex][edge], cycle[(at + 1) % cycle.len()].0, "{edges:?}");
                    assert!(!std::mem::replace(&mut is_named[vertex], true), "{edges:?}");
                }
            }
            for (vertex, reach) in reaches.iter().enumerate() {
                let is_part_named = (0..SIZE).any(|other| is_named[other] && reach[other] && reaches[other][vertex]);
                assert_eq!(is_part_named, reach[vertex], "{edges:?}");
            }
        }
    }

    #[test]
    fn a_long_ring_with_edges_back_to_its_start_is_named_once() {
        const SIZE: usize = 200_000;
        let edges: Vec<_> = (0..SIZE).map(|vertex| vec![(vertex + 1) % SIZE, 0]).collect();
        assert_eq!(find(&edges).iter().map(Vec::len).collect::<Vec<_>>(), [SIZE]);
    }
}
